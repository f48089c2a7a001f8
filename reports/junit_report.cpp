#include "reports/formats.h"

#include <fmt/format.h>

#include <map>
#include <sstream>

#include "reports/printable.h"

namespace detcheck {
namespace {

struct Counts {
  int64_t tests = 0;
  int64_t failures = 0;
  int64_t errors = 0;

  std::string attributes() const {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="0")", tests, failures, errors);
  }
};

std::string body_of(const std::vector<Section>& sections) {
  std::string body;
  std::istringstream text(plain_text(sections));
  for (std::string line; std::getline(text, line);) body += markup_text(line) + '\n';
  return body;
}

// With which a CI service links a case to its source.
std::string location_of(std::string_view source) {
  const size_t colon = source.find_last_not_of("0123456789");
  if (colon == std::string_view::npos || source[colon] != ':' || colon + 1 == source.size()) return "";
  return fmt::format(R"( file="{}" line="{}")", markup_text(source.substr(0, colon)),
                     source.substr(colon + 1));
}

class Suite {
 public:
  explicit Suite(const Report& report) : name_(markup_text(report.target)) {
    for (const Finding& finding : report.findings) {
      const Section section = finding_section(finding, report);
      const bool fails = report.is_failed_by(finding);
      counts_.failures += fails ? 1 : 0;
      add_case(
          fails ? section.title : fmt::format("{}: {}", section.label, section.title),
          location_of(finding.site.source),
          fails ? problem("failure", kind_name_of(finding), finding.cause, {section}) : output({section}));
    }
    std::vector<Section> sections = comparison_sections(report);
    sections.push_back(verdict_section(report));
    // A check that did not finish must not look like a pass.
    const bool finished = report.inconclusive.empty();
    counts_.errors += finished ? 0 : 1;
    add_case("the check is conclusive", "",
             finished ? output(sections) : problem("error", "inconclusive", report.inconclusive, sections));
  }

  const Counts& counts() const { return counts_; }
  std::string xml() const {
    return fmt::format("  <testsuite name=\"{}\" {}>\n{}  </testsuite>\n", name_, counts_.attributes(),
                       cases_);
  }

 private:
  static std::string problem(std::string_view tag, std::string_view type, std::string_view message,
                             const std::vector<Section>& sections) {
    return fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", tag, markup_text(type),
                       markup_text(message), body_of(sections));
  }
  static std::string output(const std::vector<Section>& sections) {
    return fmt::format("<system-out>{}</system-out>", body_of(sections));
  }

  void add_case(std::string name, std::string_view attributes, std::string_view contents) {
    ++counts_.tests;
    // GitLab keeps only one of the cases that share a name.
    if (const int uses = ++uses_[name]; uses > 1) name += fmt::format(" ({})", uses);
    cases_ += fmt::format("    <testcase classname=\"{}\" name=\"{}\"{}>\n      {}\n    </testcase>\n", name_,
                          markup_text(name), attributes, contents);
  }

  std::string name_;
  std::string cases_;
  std::map<std::string, int> uses_;
  Counts counts_;
};

}  // namespace

std::string junit_report(const Reports& reports) {
  std::string suites;
  Counts all;
  for (const Report& report : reports) {
    const Suite suite(report);
    suites += suite.xml();
    all.tests += suite.counts().tests;
    all.failures += suite.counts().failures;
    all.errors += suite.counts().errors;
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"detcheck\" {}>\n{}</testsuites>\n",
      all.attributes(), suites);
}

}  // namespace detcheck
