#include "core/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.h"

namespace detcheck {

std::string_view name_of(FindingKind kind) {
  constexpr std::array<std::string_view, 12> kNames = {
      "nondeterministic", "nonfinite", "mismatch",      "invalid",   "replica",       "idle_op",
      "probe_effect",     "crash",     "near_overflow", "underflow", "falling_scale", "stalled"};
  return kNames[static_cast<size_t>(kind)];
}

std::string_view name_of(Severity severity) {
  constexpr std::array<std::string_view, 3> kNames = {"error", "warning", "note"};
  return kNames[static_cast<size_t>(severity)];
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 3> kNames = {"pass", "fail", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string id_of(const Finding& finding) {
  const Site& site = finding.site;
  const std::string_view place = site.identity.empty() ? site.node : site.identity;
  const uint64_t hash =
      hash_combine(hash_combine(hash_text(place), hash_text(site.op)), hash_text(name_of(site.phase)));
  return fmt::format("{}-{:010x}", name_of(finding.kind), hash >> 24U);
}

Verdict Report::verdict(Severity least) const {
  if (std::ranges::any_of(findings, [&](const Finding& finding) { return finding.severity <= least; })) {
    return Verdict::Fail;
  }
  return inconclusive.empty() ? Verdict::Pass : Verdict::Inconclusive;
}

}  // namespace detcheck
