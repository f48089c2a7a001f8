#include "core/report/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/hash.h"

namespace detcheck {

std::string_view name_of(FindingKind kind) { return kFindingKindNames[static_cast<size_t>(kind)]; }

std::string_view name_of(Severity severity) {
  constexpr std::array<std::string_view, 3> kNames = {"error", "warning", "note"};
  return kNames[static_cast<size_t>(severity)];
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 3> kNames = {"pass", "fail", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

void add_tensor_name(std::vector<std::string>& names, const std::string& name) {
  if (names.size() < kMostTensorsNamed && std::ranges::count(names, name) == 0) names.push_back(name);
}

std::string id_of(const Finding& finding) {
  if (!finding.saved_id.empty()) return finding.saved_id;
  const Site& site = finding.site;
  // Which of a tensor's races shows first depends on the schedule.
  if (finding.kind == FindingKind::Race && !finding.accesses.empty()) {
    return fmt::format("race-{:010x}", hash_text(finding.tensors.empty() ? "" : finding.tensors[0]) >> 24U);
  }
  const std::string_view place = site.identity.empty() ? site.node : site.identity;
  const uint64_t hash =
      hash_combine(hash_combine(hash_text(place), hash_text(site.op)), hash_text(name_of(site.phase)));
  return fmt::format("{}-{:010x}", name_of(finding.kind), hash >> 24U);
}

std::string kind_name_of(const Finding& finding) {
  return finding.kind == FindingKind::Other ? finding.other_kind : std::string(name_of(finding.kind));
}

Verdict Report::verdict() const {
  if (std::ranges::any_of(findings, [&](const Finding& finding) { return is_failed_by(finding); })) {
    return Verdict::Fail;
  }
  return inconclusive.empty() ? Verdict::Pass : Verdict::Inconclusive;
}

Verdict verdict_of(const Reports& reports) {
  for (const Verdict verdict : {Verdict::Fail, Verdict::Inconclusive}) {
    if (std::ranges::count(reports, verdict, &Report::verdict) > 0) return verdict;
  }
  return Verdict::Pass;
}

}  // namespace detcheck
