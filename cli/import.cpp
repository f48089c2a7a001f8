#include <fmt/format.h>

#include <fstream>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/base/folders.h"
#include "core/model/document.h"
#include "core/program/program.h"
#include "probes/live/injection.h"
#include "reports/printable.h"

namespace detcheck {

int import_command(const Arguments& arguments) {
  const std::filesystem::path source = arguments.files.front();
  const std::filesystem::path target = arguments.import_to.empty()
                                           ? source.filename().replace_extension(".json")
                                           : std::filesystem::path(arguments.import_to);
  // What the importer has to say comes in a file, apart from whatever its libraries print.
  const ScratchFolder scratch;
  const std::filesystem::path message = scratch.path() / "message";
  std::vector<std::string> words = {message, source, target};
  words.insert(words.end(), arguments.import_options.begin(), arguments.import_options.end());
  const std::string failure = run_python_module(arguments.python, "_import.command", words);

  std::vector<std::string> lines;
  std::ifstream file(message);
  for (std::string line; std::getline(file, line, '\0');) lines.push_back(printable(line));
  if (lines.empty())
    throw Error(fmt::format("{}: {} could not import it: {}", source.string(), arguments.python, failure));
  if (!failure.empty()) {
    print_error(fmt::to_string(fmt::join(lines, "\n")));
    return kExitCannotTell;
  }
  lower(ModelDocument::read(target).to_model());
  print(fmt::format("{}\n  next    detcheck run {}\n", fmt::join(lines, "\n"),
                    printable(shell_word(target.string()))));
  return kExitPass;
}

}  // namespace detcheck
