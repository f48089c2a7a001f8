#include "probes/checks/programs/programs.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "core/base/folders.h"
#include "core/base/text.h"
#include "probes/checks/programs/wording.h"

namespace detcheck {
namespace {

using Role = Forcing::Role;

constexpr uintmax_t kMostBytes = uintmax_t{32} << 30U;
constexpr double kLeastPairedWeights = 0.5;

bool has_any(const Forced& forced, Meeting meeting) {
  return std::ranges::count(forced.deviations, meeting, &Deviation::meeting) > 0;
}

// Why a pass would say too little, or "".
std::string lack_of(const Forced& forced) {
  constexpr std::string_view kHelp = "`--map` pairs modules by name";
  if (forced.deviations.empty() && forced.values == 0)
    return "no module or optimizer of PyTorch was used on both sides";
  if (forced.paired_weights < kLeastPairedWeights && !forced.is_end_paired) {
    return fmt::format("only {:.0f}% of the reference's weights were paired; {}", 100 * forced.paired_weights,
                       kHelp);
  }
  const bool has_end =
      forced.is_end_paired || has_any(forced, Meeting::Loss) || has_any(forced, Meeting::GivenGradient);
  return has_end ? "" : fmt::format("nothing was paired with the reference's last result; {}", kHelp);
}

size_t faulty_values_in(const Forced& forced) {
  const Yardstick rough;
  return std::ranges::count_if(forced.deviations, [&](const Deviation& one) {
    return one.meeting == Meeting::Value && rough.ratio(one) > 2 * kMostRatio;
  });
}

class ProgramComparison {
 public:
  ProgramComparison(Target& reference, Target& candidate, const CheckOptions& options,
                    std::map<std::string, std::string> names)
      : launcher_(candidate, options), reference_(reference) {
    forcing_ = {
        .folder = scratch_.path(),
        .most_bytes = static_cast<int64_t>(std::min(kMostBytes, space(scratch_.path()).available / 2)),
        .names = std::move(names)};
  }

  Report run() {
    try {
      compare();
    } catch (const NoMoreRuns& end) {
      if (report_.inconclusive.empty())
        report_.inconclusive = fmt::format("{} ended the check before it had a result", end.cause);
    }
    launcher_.complete(report_);
    return report_;
  }

 private:
  // Nothing if the run cannot be used. `is_needed` if that leaves the check without a result.
  std::optional<Forced> run_as(Role role, std::string_view purpose, bool is_needed = true) {
    RunSettings settings = launcher_.settings(ProbeLevel::Gradients);
    settings.entropy = entropy_;
    settings.list_launches = false;
    settings.forcing = forcing_;
    settings.forcing->role = role;
    WatchedRun run = launcher_.start(settings, purpose, role == Role::Candidate ? nullptr : &reference_);
    run.read_all();
    launcher_.count(run);
    if (report_.runs.size() < 2) report_.runs.push_back(run.summary());
    const Outcome outcome = run.outcome();
    if (role == Role::Candidate) ranks_ = outcome.ranks.count;
    std::string flaw = outcome.failure.empty() ? outcome.unfinished : outcome.failure;
    if (flaw.empty() && !outcome.forced) flaw = "PyTorch was not used, and `compare` is only for it";
    if (flaw.empty()) return outcome.forced;
    if (is_needed) {
      report_.inconclusive = fmt::format("in {}, {}", purpose, flaw);
      report_.last_output = outcome.last_output;
    }
    return std::nullopt;
  }

  std::optional<Forced> run_if_allowed(Role role, std::string_view purpose) {
    const std::optional<int> most = launcher_.options().max_runs;
    // One is kept for the perturbed run.
    const int wanted = ++optional_runs_ + 3;
    return launcher_.options().verify && (!most || wanted <= *most) ? run_as(role, purpose, false)
                                                                    : std::nullopt;
  }

  void compare() {
    if (!run_as(Role::Recorded, "the reference")) return;
    std::optional<Forced> forced = run_as(Role::Candidate, "the second program");
    if (!forced) return;
    if (!forced->unpaired_data.empty()) {
      report_.inconclusive = fmt::format(
          "the data of `{}` have another shape than the reference's, and are no part of them; give both "
          "sides the same samples in each step",
          forced->unpaired_data[0]);
      return;
    }
    release_doubtful_boundaries(*forced);
    forcing_.noises = noises_for(forced->deviations);
    const std::optional<Forced> perturbed = run_as(Role::Perturbed, "the perturbed reference");
    if (!perturbed) return;

    const Yardstick yardstick(perturbed->deviations);
    const Diagnosis diagnosis = diagnose(forced->deviations, yardstick, ranks_);
    const std::optional<Yardstick> inside = yardstick_inside(diagnosis, yardstick);
    for (const Cause& cause : diagnosis.causes) {
      const bool is_precision =
          inside && may_be_precision(cause, yardstick) && !inside->is_fault(cause.first);
      report_.findings.push_back(finding_of(cause, yardstick, ranks_, is_precision));
    }
    report_.agreement = agreement_of(*forced, diagnosis, yardstick);
    report_.inconclusive = lack_of(*forced);
    note_gaps(*forced);
  }

  // They are no faults if the values after them agree once they are left alone.
  void release_doubtful_boundaries(Forced& forced) {
    forcing_.released = doubtful_boundaries(forced.deviations);
    if (forcing_.released.empty()) return;
    Forced others = forced;
    std::erase_if(others.deviations,
                  [&](const Deviation& one) { return forcing_.released.contains(one.keys.at(0)); });
    const std::optional<Forced> again = run_if_allowed(Role::Candidate, "testing where boundaries lie");
    if (again && faulty_values_in(*again) < faulty_values_in(others)) forced = *again;
  }

  static bool may_be_precision(const Cause& cause, const Yardstick& yardstick) {
    const Fit* fit = fitting_explanation(cause.first, yardstick);
    const bool is_in_stretch = cause.phase == Phase::Forward || cause.phase == Phase::Backward;
    return is_in_stretch && cause.first.is_narrower && cause.factors.empty() &&
           (fit == nullptr || fit->kind == Explanation::Positions);
  }

  // What rounding explains if each op of the reference rounds as the candidate's do.
  std::optional<Yardstick> yardstick_inside(const Diagnosis& diagnosis, const Yardstick& yardstick) {
    for (const Cause& cause : diagnosis.causes) {
      if (may_be_precision(cause, yardstick))
        forcing_.noise_inside = std::max(forcing_.noise_inside, cause.first.epsilon);
    }
    const std::optional<Forced> noisy = forcing_.noise_inside > 0
                                            ? run_if_allowed(Role::Perturbed, "testing for lost precision")
                                            : std::nullopt;
    return noisy ? std::optional(Yardstick(noisy->deviations)) : std::nullopt;
  }

  void note_gaps(const Forced& forced) {
    std::set<std::string>& not_seen = report_.coverage.not_seen;
    if (const std::vector<std::string>& names = forced.unpaired_weights; !names.empty()) {
      not_seen.insert(fmt::format("{} of the reference that paired with none, such as `{}`",
                                  counted(std::ssize(names), "weight"), names[0]));
    }
    for (const std::string& name : forced.unused_names)
      not_seen.insert(fmt::format("the pair for `{}` in --map: one side called no such module", name));
    if (!has_any(forced, Meeting::Loss) && !has_any(forced, Meeting::FirstGradient))
      not_seen.insert("gradients, and whatever follows the last module call");
    const auto [fewer, more] = std::minmax(report_.runs[0].steps, report_.runs[1].steps);
    if (fewer != more)
      not_seen.insert(fmt::format("the steps that only one side made: {} against {}", more, fewer));
  }

  ScratchFolder scratch_;
  RunLauncher launcher_;
  Target& reference_;
  Forcing forcing_;
  uint64_t entropy_ = std::random_device()();
  int ranks_ = 1;
  int optional_runs_ = 0;
  Report report_;
};

}  // namespace

Report compare_programs(Target& reference, Target& candidate, const CheckOptions& options,
                        std::map<std::string, std::string> names) {
  return ProgramComparison(reference, candidate, options, std::move(names)).run();
}

}  // namespace detcheck
