#include "reports/phrases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/base/text.h"

namespace detcheck {

std::string number_in(DType dtype, double value) {
  if (std::isnan(value)) return "nan";  // A saved report does not keep its sign.
  if (!is_float(dtype)) return fmt::format("{}{:.0f}", std::abs(value) > 0x1p53 ? "about " : "", value);
  return dtype == DType::Float64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
}

std::string place_in_words(const Site& site) {
  if (site.op.empty()) return fmt::format("`{}`", site.node);
  return fmt::format("{}, {} of `{}`", site.op, name_of(site.phase), site.node);
}

std::string headline(const Finding& finding) {
  const std::string place = place_in_words(finding.site);
  if (!finding.changes.empty() && finding.kind != FindingKind::Resume) return finding.site.node;
  switch (finding.kind) {
    case FindingKind::Nondeterministic:
      if (finding.evidence == Evidence::Provoked) return "order-sensitive on this data: " + place;
      return (finding.evidence ? "nondeterministic " : "would vary on a GPU: ") + place;
    case FindingKind::Nonfinite:
      return (finding.site.op.empty() ? "NaN or Inf in " : "NaN or Inf from ") + place;
    case FindingKind::Mismatch:
      return "mismatch in " + place;
    case FindingKind::Invalid:
      return "invalid value in " + place;
    case FindingKind::Replica:
      return "replicas differ in " + place;
    case FindingKind::IdleOp:
      return fmt::format("{} `{}` does nothing", finding.site.op, finding.site.node);
    case FindingKind::Crash:
      return "the program crashes";
    case FindingKind::NearOverflow:
      return "close to overflow: " + place;
    case FindingKind::Underflow:
      return "gradients underflow in " + place;
    case FindingKind::FallingScale:
      return "the loss scale keeps falling";
    case FindingKind::Stalled:
      return finding.tensors.empty() ? "the weights have stopped changing"
                                     : "updates round away in " + names_in_words(finding.tensors);
    case FindingKind::Race:
      return finding.accesses.empty() ? finding.site.node : "race on " + names_in_words(finding.tensors);
    case FindingKind::Resume:
      return finding.severity == Severity::Note ? "tensors are not restored"
                                                : "the resumed run goes another way";
    case FindingKind::ProbeEffect:
      return "probing changed the result";
    case FindingKind::Spike:
      return "spike in " + place;
    case FindingKind::Transient:
      return "a step went wrong, and was sound when done again";
    case FindingKind::Other:
      break;
  }
  return finding.other_kind + " in " + place;
}

std::string size_in_words(const Difference& difference) {
  return fmt::format(
      "{} of {}; worst {}: {} against {}{}", with_commas(difference.differing),
      counted(difference.total, "element"), to_string(difference.worst),
      number_in(difference.dtype, difference.first), number_in(difference.dtype, difference.second),
      is_float(difference.dtype) && difference.ulps > 0
          ? fmt::format(" ({} ulp, relative {:.1e})", with_commas(difference.ulps), difference.relative())
          : "");
}

std::string errors_in_words(const SideErrors& errors) {
  if (fmt::format("{:.1e}", errors.first) == fmt::format("{:.1e}", errors.second))
    return fmt::format("both sides are {:.1e} from float64", errors.first);
  return fmt::format("{} side is nearer to float64: off by {:.1e} against {:.1e}",
                     errors.first < errors.second ? "the first" : "the other",
                     std::min(errors.first, errors.second), std::max(errors.first, errors.second));
}

std::string launch_in_words(const KernelLaunch& launch) {
  // The parameters' types would fill lines; the JSON report keeps them.
  std::string_view name = launch.name;
  if (name.starts_with("void ")) name.remove_prefix(name.find(' ') + 1);
  size_t end = name.size();
  for (int depth = 0; end > 0 && (depth > 0 || (end == name.size() && name.back() == ')')); --end) {
    depth += (name[end - 1] == ')' ? 1 : 0) - (name[end - 1] == '(' ? 1 : 0);
  }
  const std::string time = launch.microseconds > 0 ? fmt::format(", {:.1f} us", launch.microseconds) : "";
  return fmt::format("{}, grid {}, block {}, stream {}{}", name.substr(0, end), fmt::join(launch.grid, "x"),
                     fmt::join(launch.block, "x"), launch.stream, time);
}

std::string row_in_words(const InputRow& row) {
  const std::string batch =
      row.in_batch == row.in_data ? "" : fmt::format(", which is row {} of the batch", row.in_batch);
  return fmt::format("row {} of `{}`{} in step {}; rows count from 0", row.in_data, row.input, batch,
                     row.step);
}

std::string file_note_in_words(const FileNote& note) {
  // In the order of FileNote::Fate.
  constexpr std::array kSentences = {
      "`{0}` was changed by the program, and could not be set aside or put back",
      "`{0}` was set aside and not put back, as when a check is killed; its old content is `{1}`",
      "`{0}` was changed by another process meanwhile, and stays so; its old content is `{1}`",
      "`{0}` was edited in place, so it could not be put back",
      "`{0}` was first made while the program was being ended; it is now `{1}`",
      "`{0}` was put back as it was",
  };
  return fmt::format(fmt::runtime(kSentences[static_cast<size_t>(note.fate)]), note.path, note.kept_at);
}

std::string bisection_in_words(const Report& report) {
  const Bisection& bisection = *report.bisection;
  const int64_t count = std::ssize(report.minimal);
  if (count == 0) return "nothing was narrowed down";
  if (bisection.mode == Bisection::Mode::Shrink) return "the fault shows with " + counted(count, "node");
  if (bisection.mode == Bisection::Mode::Pin) {
    return fmt::format("it passes with {} on {} of {}", bisection.pin, count,
                       counted(bisection.candidates, "node"));
  }
  return fmt::format("it fails with {} of {}{}", count, counted(bisection.candidates, "setting"),
                     count > 1 ? " together" : "");
}

std::string trials_in_words(const Bisection& bisection) {
  std::string words = with_commas(bisection.trials);
  if (bisection.unknown_trials > 0)
    words += fmt::format(", of which {} could not be judged", bisection.unknown_trials);
  if (bisection.repeats > 1)
    words += fmt::format("; the fault is flaky, so a pass had to repeat {} times", bisection.repeats);
  return words;
}

std::string names_in_words(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 4;
  const std::span shown = std::span(names).first(std::min(names.size(), kMostShown));
  return fmt::format("`{}`{}", fmt::join(shown, "`, `"), names.size() > kMostShown ? " and more" : "");
}

std::string basis_in_words(const Report& report) {
  const Coverage& coverage = report.coverage;
  if (report.runs.empty() && coverage.ops == 0) return counted(coverage.probes, "tensor") + " compared";
  std::vector<std::string> parts;
  if (report.command == "resume" && report.runs.size() == 2) {
    parts.push_back(fmt::format("an uninterrupted run of {} and a resumed one of {}",
                                counted(report.runs[0].steps, "step"), report.runs[1].steps));
  } else if (!report.runs.empty()) {
    const bool compared = report.runs.size() > 1;
    const bool agree =
        compared && report.command != "compare" && !report.divergence && report.inconclusive.empty();
    parts.push_back(fmt::format("{} of {}{}", counted(std::ssize(report.runs), "run"),
                                counted(report.runs[0].steps, "step"),
                                agree ? " agree bit for bit" : (compared ? " compared" : "")));
  }
  if (coverage.runs > std::ssize(report.runs)) parts.push_back(counted(coverage.runs, "run") + " in all");
  if (coverage.streams > 1) parts.push_back(counted(coverage.streams, coverage.stream_noun()));
  parts.push_back(fmt::format("{}{} probed", coverage.ops > 0 ? counted(coverage.ops, "op") + " and " : "",
                              counted(coverage.probes, "tensor")));
  if (coverage.schedules > 0) parts.push_back(counted(coverage.schedules, "schedule"));
  if (coverage.replays > 0) parts.push_back(counted(coverage.replays, "replay"));
  if (coverage.skipped_steps > 0) parts.push_back(counted(coverage.skipped_steps, "update") + " skipped");
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string verdict_in_words(const Report& report) {
  if (report.verdict() == Verdict::Inconclusive) return report.inconclusive;
  std::vector<std::string> counts;
  for (const Severity severity : {Severity::Error, Severity::Warning, Severity::Note}) {
    const int64_t count = std::ranges::count(report.findings, severity, &Finding::severity);
    if (count > 0) counts.push_back(counted(count, name_of(severity)));
  }
  return counts.empty() ? "no finding" : fmt::format("{}", fmt::join(counts, ", "));
}

std::string verdicts_in_words(const Reports& reports) {
  std::vector<std::string> counts;
  for (const auto& [verdict, word] : {std::pair{Verdict::Fail, "failed"},
                                      {Verdict::Inconclusive, "inconclusive"},
                                      {Verdict::Pass, "passed"}}) {
    const int64_t count = std::ranges::count(reports, verdict, &Report::verdict);
    if (count > 0) counts.push_back(fmt::format("{} {}", with_commas(count), word));
  }
  return fmt::format("{}: {}", counted(std::ssize(reports), "check"), fmt::join(counts, ", "));
}

}  // namespace detcheck
