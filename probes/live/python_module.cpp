#include "probes/live/python_module.h"

#include <poll.h>

#include <array>

#include "probes/live/child.h"
#include "probes/live/injection.h"

namespace detcheck {

std::string run_python_module(const std::string& python, const std::string& module,
                              const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {python, "-m", "detcheck." + module};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Child child(command, [](const std::filesystem::path&) { return Launch{{{"PYTHONPATH", python_path()}}}; });
  for (std::array<pollfd, 2> ready{}; ready[0].revents == 0; child.read_output()) {
    ready = {{{child.status_socket(), POLLIN}, {child.output(), POLLIN}}};
    poll(ready.data(), ready.size(), -1);
  }
  child.read_status();
  while (!child.read_output().empty()) {
  }
  std::string failure = *child.failure();
  std::string output = child.last_output();
  output.erase(output.find_last_not_of('\n') + 1);
  if (failure.empty() || output.empty()) return failure;
  return output.substr(output.rfind('\n') + 1);
}

}  // namespace detcheck
