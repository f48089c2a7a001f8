#include "probes/live/foreign_checkpoint.h"

#include <fmt/format.h>
#include <poll.h>

#include "probes/live/child.h"
#include "probes/live/injection.h"

namespace detcheck {

void convert_checkpoint(const std::string& python, const std::filesystem::path& source,
                        const std::filesystem::path& target) {
  Child child({python, "-m", "detcheck._checkpoints", source, target}, [](const std::filesystem::path&) {
    return Child::Variables{{"PYTHONPATH", python_path()}};
  });
  for (std::array<pollfd, 2> ready{}; ready[0].revents == 0; child.read_output()) {
    ready = {{{child.ending(), POLLIN}, {child.output(), POLLIN}}};
    poll(ready.data(), ready.size(), -1);
  }
  const std::string failure = child.wait();
  if (failure.empty()) return;
  std::string output = child.last_output();
  output.erase(output.find_last_not_of('\n') + 1);
  throw Error(fmt::format("{}: {} could not read it: {}", source.string(), python,
                          output.empty() ? failure : output.substr(output.rfind('\n') + 1)));
}

}  // namespace detcheck
