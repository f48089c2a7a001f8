#include <algorithm>
#include <new>

#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

constexpr int kExitBisectSkip = 125;

int dispatch(const Arguments& arguments) {
  if (arguments.command == "run") return run_command(arguments);
  if (arguments.command == "record") return record_command(arguments);
  if (arguments.command == "diff") return diff_command(arguments);
  if (arguments.command == "bisect") return bisect_command(arguments);
  if (arguments.command == "report") return report_command(arguments);
  if (arguments.command == "resume") return resume_command(arguments);
  if (arguments.command == "compare") return compare_command(arguments);
  if (arguments.command == "watch") return watch_command(arguments);
  if (arguments.command == "import") return import_command(arguments);
  if (arguments.command == "selftest") return selftest_command(arguments);
  if (arguments.command == "init") return init_command(arguments);
  return ops_command(arguments);
}

int status_of(const std::vector<std::string>& words, const std::function<int()>& command) {
  try {
    return command();
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(printable(secrets_of(words).masked(error.what())));
  }
  return kExitCannotTell;
}

int status_of_words(const std::vector<std::string>& words) {
  const auto command = [&] {
    const std::optional<Arguments> arguments = parse_arguments(words);
    const int status = arguments ? dispatch(*arguments) : kExitPass;
    require_printed();
    return status;
  };
  // Under a launcher, each rank's job has a watch of its own, and may use MPI itself.
  if (!words.empty() && words[0] == "watch") return status_of(words, command);
  return status_of(words, [&] { return run_in_job([&] { return status_of(words, command); }); });
}

}  // namespace
}  // namespace detcheck

int main(int argc, char** argv) {
  detcheck::handle_signals();
  const std::vector<std::string> words(argv + 1, argv + argc);
  const int status = detcheck::status_of_words(words);
  detcheck::die_if_interrupted();
  // Read here, so that it holds for usage errors too.
  const bool bisecting = std::ranges::find(words, "--git-bisect") < std::ranges::find(words, "--");
  return bisecting && status == detcheck::kExitCannotTell ? detcheck::kExitBisectSkip : status;
}
