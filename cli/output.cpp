#include "cli/output.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/commands.h"
#include "cli/output_files.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/write_file.h"
#include "reports/formats.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

constexpr int kContext = 3;
constexpr size_t kLongestLine = 240;
constexpr int kMostListings = 100;

// Cuts between characters.
std::string shortened(std::string line) {
  if (line.ends_with('\r')) line.pop_back();
  if (line.size() <= kLongestLine) return line;
  size_t end = kLongestLine;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xc0U) == 0x80) --end;
  return line.substr(0, end) + "…";
}

std::optional<Listing> listing_of(const fs::path& path, int marked) {
  std::error_code missing;
  if (marked < 1 || !fs::is_regular_file(path, missing)) return std::nullopt;
  Listing listing{.first = std::max(1, marked - kContext), .marked = marked};
  std::ifstream file(path);
  int number = 0;
  for (std::string line; number - kContext < marked && std::getline(file, line);) {
    if (++number >= listing.first) listing.lines.push_back(shortened(line));
  }
  return number >= marked ? std::optional(listing) : std::nullopt;
}

// A node's `source` may name any file, and a report gets published, so a model quotes only itself.
fs::path file_named(const std::string& name, const Arguments& check) {
  if (!check.program.empty()) return name;
  const bool is_model = check.command != "diff" && check.command != "report" &&
                        fs::path(check.files.front()).filename() == name;
  return is_model ? check.files.front() : "";
}

// Gives the first findings the lines round their own, from the program's source or the model file. A trace
// may be of another commit, so its findings get none.
void add_listings(Report& report, const Arguments& check) {
  const auto listing_at = [&](const std::string& source) -> std::optional<Listing> {
    const size_t colon = source.rfind(':');
    if (colon == std::string::npos) return std::nullopt;
    int line = 0;
    std::from_chars(source.data() + colon + 1, source.data() + source.size(), line);
    return listing_of(file_named(source.substr(0, colon), check), line);
  };
  int left = kMostListings;
  for (Finding& finding : report.findings) {
    if (finding.site.source.empty() || left-- <= 0) continue;
    finding.listing = listing_at(finding.site.source);
    if (finding.counterpart) finding.counterpart->listing = listing_at(finding.counterpart->source);
  }
}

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
void save(const Reports& reports, const Arguments& arguments, bool is_final = true) {
  std::string failures;
  for (const auto& [path, render] : {std::pair{&arguments.json, &json_report},
                                     {&arguments.html, &html_report},
                                     {&arguments.junit, &junit_report},
                                     {&arguments.markdown, &markdown_report}}) {
    try {
      // A pipe or a device cannot be written over.
      std::error_code ignored;
      if (!path->empty() && (is_final || !fs::is_other(*path, ignored))) write_file(*path, {render(reports)});
    } catch (const Error& error) {
      failures += (failures.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  if (!failures.empty()) throw Error(failures);
}

bool wants_colour(int descriptor) {
  const char* refused = std::getenv("NO_COLOR");
  return is_terminal(descriptor) && (refused == nullptr || *refused == '\0');
}

}  // namespace

Secrets secrets_of(const std::vector<std::string>& words) {
  Secrets secrets;
  secrets.add_environment(environ);
  secrets.add_command_line(as_shell_words(words));
  return secrets;
}

Output::Output(const Arguments& arguments) : arguments_(arguments), secrets_(secrets_of(arguments.words)) {
  require_safe_outputs(arguments);
  if (!arguments.allow.empty()) allowed_ = read_ids(arguments.allow);
}

Report Output::labelled(Report report, const Arguments& check) const {
  report.command = check.command;
  report.command_line = "detcheck " + as_shell_words(check.words);
  report.target = as_shell_words(check.program.empty() ? check.files : check.program);
  report.rerun_options = rerun_options(check);
  report.fails_on = check.fail_on == "warning" ? Severity::Warning : Severity::Error;
  for (Finding& finding : report.findings) {
    if (!allows(finding)) continue;
    finding.severity = Severity::Note;
    finding.cause += "; accepted by --allow";
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  add_listings(report, check);
  return report;
}

int Output::deliver(Report report) const { return publish({labelled(std::move(report), arguments_)}); }

void Output::update(Report so_far, const std::vector<Finding>& findings) const {
  Report news = labelled({.findings = findings, .coverage = so_far.coverage}, arguments_);
  secrets_.mask(news);
  if (!findings.empty())
    print_note("\ndetcheck: " + text_of_findings(news, wants_colour(STDERR_FILENO)) + "\n");
  so_far = labelled(std::move(so_far), arguments_);
  secrets_.mask(so_far);
  save({so_far}, arguments_, false);
}

int Output::publish(Reports reports) const {
  for (Report& report : reports) {
    // A report that an earlier version saved may hold secrets of its own.
    Secrets secrets = secrets_;
    secrets.add_command_line(report.command_line);
    secrets.mask(report);
  }
  // Standard output is the watched job's own.
  if (arguments_.command == "watch") {
    print_note(text_report(reports, wants_colour(STDERR_FILENO)));
  } else {
    print(text_report(reports, wants_colour(STDOUT_FILENO)));
  }
  save(reports, arguments_);
  if (verdict_of(reports) == Verdict::Fail && arguments_.fail_on != "never") return kExitFail;
  const bool in_doubt = std::ranges::count(reports, Verdict::Inconclusive, &Report::verdict) > 0;
  return in_doubt ? kExitCannotTell : kExitPass;
}

}  // namespace detcheck
