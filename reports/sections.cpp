#include "reports/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/base/text.h"
#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

using Form = Detail::Form;

void add_lines(Section& section, std::string_view label, std::vector<std::string> lines,
               Form form = Form::Prose) {
  std::erase(lines, "");
  if (!lines.empty()) section.details.push_back({label, std::move(lines), form});
}

void add(Section& section, std::string_view label, std::string line, Form form = Form::Prose) {
  add_lines(section, label, {std::move(line)}, form);
}

// A saved report does not keep the sign of a NaN.
double unsigned_if_nan(double value) { return std::isnan(value) ? std::abs(value) : value; }

std::string fix_in_words(const Fix& fix) {
  if (!fix.verified) return fix.advice;
  const std::string cost = fix.time_ratio ? fmt::format("; {:.2f}x the time", *fix.time_ratio) : "";
  return fmt::format("{} (verified{})", fix.advice, cost);
}

std::string where_in_words(const Finding& finding, const Report& report) {
  if (report.runs.empty() && !finding.changes.empty()) return "";  // Checkpoints have no steps.
  std::vector<std::string> where;
  if (!finding.site.source.empty()) where.push_back(finding.site.source);
  if (!finding.site.module.empty()) where.push_back("in " + finding.site.module);
  if (!finding.host.empty()) {
    where.push_back(fmt::format("rank {} on {}", finding.stream, finding.host));
  } else if (report.coverage.streams > 1) {
    where.push_back(fmt::format("{} {}", report.coverage.stream_noun(), finding.stream));
  }
  if (finding.kind != FindingKind::IdleOp) where.push_back(fmt::format("first at step {}", finding.step));
  return fmt::format("{}", fmt::join(where, ", "));
}

std::vector<std::string> launch_lines(const Finding& finding) {
  std::vector<std::string> lines;
  for (const KernelLaunch& launch : finding.launches) lines.push_back(launch_in_words(launch));
  if (finding.other_launches) {
    lines.emplace_back(finding.other_launches->empty() ? "the second run launched none"
                                                       : "the second run launched other kernels:");
    for (const KernelLaunch& launch : *finding.other_launches) lines.push_back(launch_in_words(launch));
  }
  return lines;
}

std::vector<std::string> chain_lines(const Finding& finding) {
  std::vector<std::string> lines;
  const bool is_from_outside = finding.kind == FindingKind::Nondeterministic;
  if (finding.chain.size() < (finding.approximate || is_from_outside ? 1 : 2)) return lines;
  for (const ChainLink& link : finding.chain) {
    if (is_from_outside) {
      lines.push_back(fmt::format("{}: {}", link.site.source, link.what));
      continue;
    }
    lines.push_back(fmt::format("step {}, {} ({}): {}", link.step, place_in_words(link.site),
                                link.site.source, link.what));
  }

  return lines;
}

std::vector<std::string> access_lines(const Finding& finding) {
  std::vector<std::string> lines;
  lines.reserve(finding.accesses.size());
  for (const Access& access : finding.accesses) {
    lines.push_back(fmt::format("worker {} {} it in step {}: {} ({})", access.worker,
                                access.kind == Access::Kind::Read ? "reads" : "writes", access.step,
                                place_in_words(access.site), access.site.source));
  }
  return lines;
}

template <class Item>
std::vector<std::string> first_lines(const std::vector<Item>& items, std::string (*in_words)(const Item&)) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> lines(std::min(items.size(), kMostShown));
  std::transform(items.begin(), items.begin() + std::ssize(lines), lines.begin(), in_words);
  if (items.size() > kMostShown) {
    lines.push_back(fmt::format("and {} more, which the JSON report lists",
                                with_commas(std::ssize(items) - std::ssize(lines))));
  }
  return lines;
}

std::string switch_in_words(const Switch& one) {
  return fmt::format("in step {}, worker {} stops before `{}` and worker {} goes on", one.step, one.worker,
                     one.before, one.to);
}

std::string change_in_words(const TensorChange& change) {
  std::vector<std::string> parts = {
      change.kind == TensorChange::Kind::Initial ? "back at its initial value" : "", change.detail,
      change.size && change.kind != TensorChange::Kind::Zero ? size_in_words(*change.size) : ""};
  std::erase(parts, "");
  return fmt::format("`{}`{}{}", change.name, parts.empty() ? "" : ": ", fmt::join(parts, "; "));
}

std::string run_command(const std::string& model, const Report& report) {
  return "detcheck run " + shell_word(model) + (report.rerun_options.empty() ? "" : " ") +
         report.rerun_options;
}

std::string rerun_command(const Finding& finding, const Report& report) {
  if (finding.reproducer.empty()) return "";
  if (finding.reproducer.ends_with(".py")) return "python " + shell_word(finding.reproducer);
  return run_command(finding.reproducer, report);
}

Section environment_section(const Report& report) {
  Section section{"environment", "what differs between the runs"};
  for (const auto& [name, first, second] : report.environment) {
    add(section, "",
        fmt::format("{}: {} against {}", name, first.empty() ? "unset" : first,
                    second.empty() ? "unset" : second));
  }
  return section;
}

std::vector<std::string> same_bits_lines(const Report& report) {
  if (report.runs.empty() || !report.runs[0].uncovered_ops) return {};
  const std::vector<std::string>& uncovered = *report.runs[0].uncovered_ops;
  std::vector<std::string> lines;
  if (!uncovered.empty()) {
    lines.push_back(fmt::format("may differ on another machine, since there is no reference kernel for {}",
                                fmt::join(uncovered, ", ")));
  }
  if (report.verdict() != Verdict::Pass) return lines;
  if (uncovered.empty())
    lines.emplace_back("every op ran on a kernel that gives the same bits on every machine");
  lines.emplace_back("the real job needs `detcheck.torch.reference()` for the same bits");
  return lines;
}

std::vector<std::string> agreement_lines(const Report& report) {
  if (!report.agreement) return {};
  const Agreement& agreement = *report.agreement;
  std::vector<std::string> lines = {fmt::format("{} of the {} at the reference's module boundaries",
                                                with_commas(agreement.paired),
                                                counted(agreement.boundaries, "tensor"))};
  if (report.verdict() != Verdict::Pass) return lines;
  lines.push_back(
      fmt::format("the worst error is {:.2g} times what rounding explains", agreement.worst_ratio));
  lines.push_back(
      fmt::format("a relative error of {:.1e} would have shown in half of the tensors, and {:.1e} at best",
                  agreement.median_fault, agreement.smallest_fault));
  return lines;
}

}  // namespace

Section finding_section(const Finding& finding, const Report& report) {
  const Site& site = finding.site;
  Section section{name_of(finding.severity), headline(finding), where_in_words(finding, report)};
  if (site.stack.size() > 1) add_lines(section, "stack", site.stack, Form::Aligned);
  add(section, "seen", finding.seen);
  if (finding.size) add(section, "size", size_in_words(*finding.size));
  if (finding.errors) add(section, "truth", errors_in_words(*finding.errors));
  add(section, "cause", finding.cause);
  if (finding.counterpart && !finding.counterpart->source.empty())
    add(section, "against", finding.counterpart->source + " in the reference");
  add_lines(section, "kernels", launch_lines(finding), Form::Aligned);
  add_lines(section, "chain", chain_lines(finding));
  if (finding.approximate && !finding.chain.empty())
    add(section, "", "(approximate: not every link was tested by replay)");
  if (finding.row) add(section, "data", row_in_words(*finding.row));
  add_lines(section, "order", access_lines(finding));
  add_lines(section, "switch", first_lines(finding.schedule.value_or(Schedule()), switch_in_words));
  add_lines(section, finding.tensors.empty() ? "differs" : "tensors",
            first_lines(finding.changes, change_in_words));
  if (!finding.tensors.empty() && finding.changes.empty() && finding.accesses.empty() &&
      finding.kind != FindingKind::Transient)
    add(section, "reaches", names_in_words(finding.tensors));
  add(section, "note", site.note);
  add(section, "fix", fix_in_words(finding.fix));
  add(section, "rerun", rerun_command(finding, report), Form::Code);
  if (const std::optional<Shrunk>& size = finding.shrunk) {
    add(section, "",
        fmt::format("({}, {}, {})", counted(size->steps, "step"), counted(size->nodes, "node"),
                    counted(size->rows, "row")));
  }
  add(section, "id", id_of(finding), Form::Code);
  return section;
}

Section bisection_section(const Report& report) {
  const auto listed = [](const std::vector<std::string>& names) {
    return fmt::format("`{}`", fmt::join(names, "`, `"));
  };
  Section section{"bisect", bisection_in_words(report)};
  if (!report.minimal.empty()) add(section, "fewest", listed(report.minimal));
  for (const std::vector<std::string>& other : report.bisection->others) add(section, "or", listed(other));
  add(section, "trials", trials_in_words(*report.bisection));
  return section;
}

Section divergence_section(const Divergence& divergence) {
  Section section{
      "gap", fmt::format("{} from step {}",
                         divergence.provoked ? "a run in another allowed order differs" : "the runs differ",
                         divergence.step)};
  if (!divergence.tensors.empty()) add(section, "first", names_in_words(divergence.tensors));
  const auto cells_of = [&](std::optional<double> GapPoint::*gap) {
    std::string cells;
    bool has_value = false;
    for (const GapPoint& point : divergence.growth) {
      has_value = has_value || point.*gap;
      cells += fmt::format("{:>9}", point.*gap ? fmt::format("{:.1e}", unsigned_if_nan(*(point.*gap))) : "-");
    }
    return has_value ? cells : "";
  };
  const std::string losses = cells_of(&GapPoint::loss);
  const std::string weights = cells_of(&GapPoint::parameters);
  if (losses.empty() && weights.empty()) return section;
  std::string steps;
  for (const GapPoint& point : divergence.growth) steps += fmt::format("{:>9}", point.step);
  add(section, "step", steps, Form::Aligned);
  add(section, "loss", losses, Form::Aligned);
  add(section, "weights", weights, Form::Aligned);
  return section;
}

Section verdict_section(const Report& report) {
  Section section{name_of(report.verdict()), verdict_in_words(report)};
  add(section, "basis", basis_in_words(report));
  if (report.runs.size() == 1) {
    const RunSummary& run = report.runs[0];
    if (!run.losses.empty()) {
      add(section, "loss",
          fmt::format("{:.7g} at first, {:.7g} at last", unsigned_if_nan(run.losses.front()),
                      unsigned_if_nan(run.losses.back())));
    }
    if (run.fingerprint && !report.course)
      add(section, "final", fmt::format("fingerprint {:016x}", *run.fingerprint));
  }
  add_lines(section, "paired", agreement_lines(report));
  add_lines(section, "bits", same_bits_lines(report));
  add_lines(section, "unseen", {report.coverage.not_seen.begin(), report.coverage.not_seen.end()});
  add_lines(section, "files", first_lines(report.files, file_note_in_words));
  if (report.verdict() != Verdict::Inconclusive) add(section, "also", report.inconclusive);
  if (!report.fixed_model.empty()) add(section, "fixed", run_command(report.fixed_model, report), Form::Code);
  const auto is_left = [](const Finding& finding) { return is_error(finding) && !finding.fix.verified; };
  if (!report.fixed_model.empty() && std::ranges::any_of(report.findings, is_left)) {
    add(section, "", "(it may still have the errors whose fix is not verified)");
  }
  std::vector<std::string> lines;
  std::istringstream output(report.last_output);
  for (std::string line; std::getline(output, line);) lines.push_back(line);
  add_lines(section, "output", lines, Form::Aligned);
  return section;
}

std::vector<Section> comparison_sections(const Report& report) {
  std::vector<Section> sections;
  if (report.bisection) sections.push_back(bisection_section(report));
  if (report.divergence) sections.push_back(divergence_section(*report.divergence));
  if (!report.environment.empty()) sections.push_back(environment_section(report));
  return sections;
}

}  // namespace detcheck
