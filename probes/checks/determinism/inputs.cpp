#include "probes/checks/determinism/inputs.h"

#include <algorithm>

namespace detcheck {
namespace {

bool is_known_to_race(const OutsideInput& input) { return input.is_racy && input.lines.size() > 1; }

Finding warning_at(const OutsideInput& input, std::string seen) {
  const Line& line = input.lines.front();
  const std::string file = line.source.substr(0, line.source.rfind(':'));
  return {.severity = Severity::Warning,
          .site = {.node = line.name,
                   .phase = Phase::Input,
                   .source = line.source,
                   .identity = file + " " + line.name},
          .evidence = Evidence::Provoked,
          .seen = std::move(seen),
          .cause = line.what,
          .fix = {input.pin.advice}};
}

void try_other_orders(RunLauncher& launcher, const ComparedRuns& first, const Pins& pins,
                      const std::vector<OutsideInput>& inputs, Report& report) {
  const auto history_with = [&](const std::vector<OutsideInput>& reordered) {
    RunSettings settings = launcher.settings(ProbeLevel::Gradients, pins);
    settings.entropy = first.plain.entropy;
    for (const OutsideInput& input : reordered) settings.pins.insert(input.reordering);
    return launcher.history_of(settings, "trying another order of the inputs");
  };
  const std::vector<uint64_t> usual = pins.empty() ? first.plain_history : history_with({});
  if (history_with(inputs) == usual) return;
  for (const OutsideInput& input : inputs) {
    if (inputs.size() == 1 || history_with({input}) != usual)
      report.findings.push_back(
          warning_at(input, "another result in the reverse order, which another copy of the files may have"));
  }
}

}  // namespace

std::vector<ChainLink> lines_behind(const Pairing& pairing, const Pins& pins, int64_t step) {
  std::vector<ChainLink> chain;
  for (const SuspectInput& input : pairing.inputs) {
    const bool is_pinned = input.pin && has_pin(pins, input.pin);
    if (!input.differs && !is_pinned && !(pins.empty() && is_known_to_race(input))) continue;
    for (const Line& line : input.lines) {
      const auto is_same = [&](const ChainLink& link) {
        return link.site.source == line.source && link.what == line.what;
      };
      if (std::ranges::none_of(chain, is_same))
        chain.push_back({{.node = line.name, .phase = Phase::Input, .source = line.source}, step, line.what});
    }
  }
  return chain;
}

Pins pins_of(const std::vector<SuspectInput>& inputs) {
  Pins pins;
  for (const SuspectInput& input : inputs) {
    if (input.pin && (input.differs || input.is_racy)) pins.insert(input.pin);
  }
  return pins;
}

void check_order_of_inputs(RunLauncher& launcher, const ComparedRuns& first, const Pins& pins,
                           Report& report) {
  std::vector<OutsideInput> reorderable;
  for (const OutsideInput& input : first.probed.inputs) {
    if (pins.contains(input.pin)) continue;
    if (is_known_to_race(input))
      report.findings.push_back(
          warning_at(input, "the runs agree, but only as long as its threads keep their pace"));
    if (input.reordering) reorderable.push_back(input);
  }
  try {
    if (!reorderable.empty()) try_other_orders(launcher, first, pins, reorderable, report);
  } catch (const NoMoreRuns&) {
    report.coverage.not_seen.insert("whether the order of a directory's listing matters");
  }
}

}  // namespace detcheck
