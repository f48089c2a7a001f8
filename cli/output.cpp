#include "cli/output.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cli/commands.h"
#include "cli/progress_line.h"
#include "core/error.h"
#include "core/write_file.h"
#include "reports/json_report.h"
#include "reports/printable.h"
#include "reports/text_report.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// The first word of each line, unless it begins with #.
std::set<std::string> read_ids(const std::string& path) {
  std::ifstream file(path);
  if (!file || fs::is_directory(path)) throw Error(fmt::format("{}: cannot read the --allow file", path));
  std::set<std::string> ids;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    if (std::string id; words >> id) ids.insert(id);
  }
  return ids;
}

void refuse_clashes(const Arguments& arguments) {
  std::vector<std::string> taken = arguments.files;
  taken.insert(taken.end(), {arguments.allow, arguments.baseline});
  for (const std::string& word : arguments.program) {
    if (word.ends_with(".py")) taken.push_back(word);
  }
  for (const std::string& output : {arguments.json, arguments.trace, arguments.save}) {
    if (output.empty()) continue;
    if (fs::is_directory(output)) throw Error(fmt::format("{}: cannot write it: it is a folder", output));
    for (const std::string& other : taken) {
      std::error_code missing;
      if (other == output || fs::equivalent(other, output, missing)) {
        throw Error(fmt::format("{}: cannot write it: this command uses it for something else", output));
      }
    }
    taken.push_back(output);
  }
  if (fs::exists(arguments.out) && !fs::is_directory(arguments.out)) {
    throw Error(fmt::format("{}: --out must be a folder", arguments.out));
  }
}

// A reproducer holds the model's own settings, but not where it runs or what it is compared with.
std::string rerun_options(const Arguments& arguments) {
  std::vector<std::string> words;
  if (!arguments.device.empty()) words.insert(words.end(), {"--device", shell_word(arguments.device)});
  if (!arguments.against.empty()) {
    if (arguments.threads) words.insert(words.end(), {"--threads", std::to_string(*arguments.threads)});
    if (!arguments.isa.empty()) words.insert(words.end(), {"--isa", arguments.isa});
    for (const std::string& side : arguments.against)
      words.insert(words.end(), {"--against", shell_word(side)});
    if (arguments.bitwise) words.emplace_back("--bitwise");
  }
  return fmt::format("{}", fmt::join(words, " "));
}

bool wants_colour() {
  const char* refused = std::getenv("NO_COLOR");
  return is_terminal(STDOUT_FILENO) && (refused == nullptr || *refused == '\0');
}

}  // namespace

Output::Output(const Arguments& arguments) : arguments_(arguments) {
  refuse_clashes(arguments);
  if (!arguments.allow.empty()) allowed_ = read_ids(arguments.allow);
}

int Output::deliver(Report report) const {
  report.command = arguments_.command;
  report.rerun_options = rerun_options(arguments_);
  for (const std::string& word : arguments_.program.empty() ? arguments_.files : arguments_.program) {
    report.target += (report.target.empty() ? "" : " ") + shell_word(word);
  }
  for (Finding& finding : report.findings) {
    if (!allowed_.contains(id_of(finding))) continue;
    finding.severity = Severity::Note;
    finding.cause += "; accepted by --allow";
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);

  const Verdict verdict =
      report.verdict(arguments_.fail_on == "warning" ? Severity::Warning : Severity::Error);
  fmt::print("{}", text_report(report, verdict, wants_colour()));
  std::fflush(stdout);
  if (!arguments_.json.empty()) write_file(arguments_.json, {json_report(report, verdict)});
  if (verdict == Verdict::Fail && arguments_.fail_on != "never") return kExitFail;
  return verdict == Verdict::Inconclusive ? kExitCannotTell : kExitPass;
}

}  // namespace detcheck
