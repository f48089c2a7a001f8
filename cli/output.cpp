#include "cli/output.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cli/commands.h"
#include "cli/listings.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/model/document.h"
#include "core/write_file.h"
#include "reports/html_report.h"
#include "reports/json_report.h"
#include "reports/junit_report.h"
#include "reports/markdown_report.h"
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

// Either may not exist yet.
bool is_same_file(const std::string& a, const std::string& b) {
  if (a.empty()) return false;
  std::error_code missing;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a), missing);
  return a == b || (!resolved.empty() && resolved == fs::weakly_canonical(fs::absolute(b), missing)) ||
         fs::equivalent(a, b, missing);
}

std::vector<std::string> outputs_of(const Arguments& arguments) {
  std::vector<std::string> outputs = {arguments.json,     arguments.html,  arguments.junit,
                                      arguments.markdown, arguments.trace, arguments.save};
  std::erase(outputs, "");
  return outputs;
}

[[noreturn]] void refuse_as_taken(const std::string& output) {
  throw Error(fmt::format("{}: cannot write it: this command uses it for something else", output));
}

void refuse_bad_outputs(const Arguments& arguments) {
  std::vector<std::string> taken = arguments.files;
  taken.insert(taken.end(), {arguments.allow, arguments.baseline});
  taken.insert(taken.end(), arguments.program.begin(), arguments.program.end());
  for (const std::string& output : outputs_of(arguments)) {
    if (std::ranges::any_of(taken, [&](const std::string& other) { return is_same_file(other, output); })) {
      refuse_as_taken(output);
    }
    require_writable(output);
    taken.push_back(output);
  }
  std::error_code ignored;
  if (fs::is_regular_file(arguments.out, ignored)) {
    throw Error(fmt::format("{}: --out must be a folder", arguments.out));
  }
  if (arguments.command != "run" && arguments.command != "bisect") return;
  try {
    require_writable_folder(arguments.out);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; --out names another folder for fixed models and reproducers", error.what()));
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

std::string as_shell_words(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

// A file that cannot be written does not cost the others.
void save(const Reports& reports, const Arguments& arguments) {
  std::string failures;
  for (const auto& [path, render] : {std::pair{&arguments.json, &json_report},
                                     {&arguments.html, &html_report},
                                     {&arguments.junit, &junit_report},
                                     {&arguments.markdown, &markdown_report}}) {
    try {
      if (!path->empty()) write_file(*path, {render(reports)});
    } catch (const Error& error) {
      failures += (failures.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  if (!failures.empty()) throw Error(failures);
}

bool wants_colour() {
  const char* refused = std::getenv("NO_COLOR");
  return is_terminal(STDOUT_FILENO) && (refused == nullptr || *refused == '\0');
}

}  // namespace

void refuse_to_replace_data(const Arguments& arguments, const ModelDocument& document) {
  for (const std::string& output : outputs_of(arguments)) {
    if (document.reads_from(output)) refuse_as_taken(output);
  }
}

Output::Output(const Arguments& arguments) : arguments_(arguments) {
  refuse_bad_outputs(arguments);
  if (!arguments.allow.empty()) allowed_ = read_ids(arguments.allow);
}

Report Output::labelled(Report report, const Arguments& check) const {
  report.command = check.command;
  report.command_line = "detcheck " + as_shell_words(check.words);
  report.target = as_shell_words(check.program.empty() ? check.files : check.program);
  report.rerun_options = rerun_options(check);
  report.fails_on = check.fail_on == "warning" ? Severity::Warning : Severity::Error;
  for (Finding& finding : report.findings) {
    if (!allowed_.contains(id_of(finding))) continue;
    finding.severity = Severity::Note;
    finding.cause += "; accepted by --allow";
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  add_listings(report, check);
  return report;
}

int Output::deliver(Report report) const { return publish({labelled(std::move(report), arguments_)}); }

int Output::publish(const Reports& reports) const {
  print(text_report(reports, wants_colour()));
  save(reports, arguments_);
  if (verdict_of(reports) == Verdict::Fail && arguments_.fail_on != "never") return kExitFail;
  const bool in_doubt = std::ranges::count(reports, Verdict::Inconclusive, &Report::verdict) > 0;
  return in_doubt ? kExitCannotTell : kExitPass;
}

}  // namespace detcheck
