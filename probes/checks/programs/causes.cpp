#include "probes/checks/programs/causes.h"

#include <algorithm>
#include <cmath>

namespace detcheck {
namespace {

using Deviations = std::vector<const Deviation*>;

std::set<std::string> units_of(const Deviation& deviation) {
  std::set<std::string> units;
  for (const Site& op : deviation.ops) units.insert(op.unit);
  if (units.empty() && deviation.site) units.insert(deviation.site->unit);
  return units;
}

bool share_any(const std::set<std::string>& some, const auto& others) {
  return std::ranges::any_of(others, [&](const std::string& one) { return some.contains(one); });
}

// Judges the deviations of one step after another.
class Diagnoser {
 public:
  Diagnoser(const Yardstick& yardstick, int ranks) : yardstick_(yardstick), ranks_(ranks) {}

  void judge_step(Deviations step) {
    step_ = std::move(step);
    judge(Meeting::Weight, Phase::Init);
    const bool has_other_data = judge(Meeting::Data, Phase::Input);
    bool is_spoilt = judge(Meeting::Value, Phase::Forward);
    // The labels pass no boundary, so they stay the candidate's own.
    bool is_loss_wrong = has_other_data;
    if (!has_other_data) {
      is_loss_wrong = judge(Meeting::Loss, Phase::Forward);
      is_loss_wrong = judge(Meeting::FirstGradient, Phase::Backward) || is_loss_wrong;
      is_loss_wrong = is_loss_wrong || judge_weighting();
    }
    is_spoilt = judge(Meeting::Gradient, Phase::Backward) || is_spoilt;
    judge_weights(is_spoilt, is_loss_wrong);
  }

  Diagnosis finish() { return std::move(diagnosis_); }

 private:
  Deviations of(Meeting meeting) const {
    Deviations found;
    std::ranges::copy_if(step_, std::back_inserter(found),
                         [&](const Deviation* one) { return one->meeting == meeting; });
    return found;
  }

  bool is_fault(const Deviation* deviation) const {
    return deviation->site && yardstick_.is_fault(*deviation);
  }

  bool judge(Meeting meeting, Phase phase) { return judge(of(meeting), phase); }

  // Returns whether any is a fault.
  bool judge(const Deviations& deviations, Phase phase) {
    bool has_fault = false;
    for (const Deviation* one : deviations) {
      diagnosis_.judged.push_back(one);
      if (!is_fault(one)) continue;
      add(*one, phase);
      has_fault = true;
    }
    return has_fault;
  }

  Cause& add(const Deviation& deviation, Phase phase) {
    const std::set<std::string> units = units_of(deviation);
    const std::string& module = deviation.site->module;
    const auto is_same = [&](const Cause& cause) {
      if (phase != Phase::Forward && phase != Phase::Backward) return cause.phase == phase;
      // A wrong result has a wrong gradient too.
      const bool is_its_gradient =
          phase == Phase::Backward && cause.phase == Phase::Forward && cause.modules.contains(module);
      const bool is_near = cause.phase == Phase::Forward || cause.phase == Phase::Backward;
      return is_near && (share_any(cause.units, units) || (is_its_gradient && deviation.ops.empty()));
    };
    auto cause = std::ranges::find_if(diagnosis_.causes, is_same);
    if (cause == diagnosis_.causes.end())
      cause = diagnosis_.causes.insert(cause, {deviation, phase, {}, units});
    if (cause->phase != phase) return *cause;
    cause->modules.insert(module);
    if (std::ranges::count(cause->names, deviation.name) == 0) cause->names.push_back(deviation.name);
    return *cause;
  }

  // Each part of a batch may have a factor on its gradients, but all must have the same.
  bool judge_weighting() {
    const Deviations passes = of(Meeting::FirstGradient);
    const auto differs = [&](const Deviation* one) {
      const double gap = std::abs(one->factor / passes[0]->factor - 1);
      return one->site && one->size > 0 && gap > kMostRatio * one->epsilon;
    };
    const auto other = std::ranges::find_if(passes, differs);
    if (other == passes.end()) return false;
    Cause& cause = add(**other, Phase::Forward);
    if (!cause.factors.empty()) return true;
    for (const Deviation* one : passes) cause.factors.push_back(one->factor);
    return true;
  }

  bool are_most_faulty(const Deviations& deviations, double least_share = 0) const {
    const auto is_far = [&](const Deviation* one) {
      return is_fault(one) && one->error > least_share * one->size;
    };
    return 2 * std::ranges::count_if(deviations, is_far) > std::ssize(deviations);
  }

  void judge_weights(bool is_spoilt, bool is_loss_wrong) {
    Deviations raw = of(Meeting::RawGradient);
    Deviations given = of(Meeting::GivenGradient);
    std::set<std::string> raw_keys;
    for (const Deviation* one : raw) raw_keys.insert(one->keys.begin(), one->keys.end());
    const auto is_from_forced = [&](const Deviation* one) { return share_any(raw_keys, one->sources); };

    // After backward a rank may hold only its share of a gradient, and the sum may still lack parts.
    const bool is_partial = are_most_faulty(raw) && (ranks_ > 1 || given.empty());
    std::set<std::string> right;
    for (const Deviation* one : given) {
      if (!is_fault(one) && !is_from_forced(one)) right.insert(one->name);
    }
    std::erase_if(raw, [&](const Deviation* one) {
      return is_partial || (is_fault(one) && (is_loss_wrong || right.contains(one->name)));
    });
    is_spoilt = judge(raw, Phase::Backward) || is_spoilt;

    // Clipping spreads one wrong gradient to all, but seldom far.
    constexpr double kFar = 0.25;
    const bool follows = is_loss_wrong || (is_spoilt && !(is_partial && are_most_faulty(given, kFar)));
    std::set<std::string> unforced;
    for (const Deviation* one : given) {
      if (is_fault(one) && one->error == one->size)
        unforced.insert(one->name.substr(one->name.find(':') + 1));
    }
    const bool has_given = !given.empty();
    std::erase_if(given, [&](const Deviation* one) {
      return is_fault(one) && (is_loss_wrong || (follows && !is_from_forced(one)));
    });
    if (!judge_loss_scale(given)) judge(given, Phase::Reduce);

    Deviations updates = of(Meeting::Update);
    std::erase_if(updates,
                  [&](const Deviation* one) { return unforced.contains(one->name) || follows_unforced_; });
    judge(updates, Phase::Update);
    // An update by hand shows in the next step, and its gradients were not forced.
    follows_unforced_ = !has_given && (is_spoilt || is_loss_wrong);
  }

  // A factor that came with the loss, and that nothing took out again, is the loss's fault.
  bool judge_loss_scale(const Deviations& given) {
    const Deviations passes = of(Meeting::FirstGradient);
    if (ranks_ > 1 || passes.empty() || passes[0]->factor == 1 || !passes[0]->site || !are_most_faulty(given))
      return false;
    const Deviation* fault =
        *std::ranges::find_if(given, [&](const Deviation* one) { return is_fault(one); });
    const auto fit = std::ranges::find(fault->fits, Explanation::Factor, &Fit::kind);
    if (fit == fault->fits.end() ||
        std::abs(fit->amount / passes[0]->factor - 1) > kMostRatio * fault->epsilon)
      return false;
    Deviation placed = *fault;
    placed.site = passes[0]->site;
    placed.ops = passes[0]->ops;
    placed.reference_source = passes[0]->reference_source;
    add(placed, Phase::Forward);
    diagnosis_.judged.insert(diagnosis_.judged.end(), given.begin(), given.end());
    return true;
  }

  const Yardstick& yardstick_;
  int ranks_;
  Deviations step_;
  bool follows_unforced_ = false;
  Diagnosis diagnosis_;
};

}  // namespace

Diagnosis diagnose(std::span<const Deviation> deviations, const Yardstick& yardstick, int ranks) {
  std::map<int64_t, Deviations> steps;
  for (const Deviation& one : deviations) steps[one.step].push_back(&one);
  Diagnoser diagnoser(yardstick, ranks);
  for (auto& [number, step] : steps) diagnoser.judge_step(std::move(step));
  return diagnoser.finish();
}

std::set<std::string> doubtful_boundaries(std::span<const Deviation> deviations) {
  const Yardstick rough;
  std::map<std::string, const Deviation*> faults;  // By key.
  std::set<std::string> doubtful;
  for (const Deviation& one : deviations) {
    if (one.meeting != Meeting::Value || rough.ratio(one) <= 2 * kMostRatio) continue;
    for (const std::string& source : one.sources) {
      const auto earlier = faults.find(source);
      if (earlier != faults.end() &&
          (one.ops.empty() || !share_any(units_of(*earlier->second), units_of(one))))
        doubtful.insert(earlier->second->keys.begin(), earlier->second->keys.end());
    }
    for (const std::string& key : one.keys) faults[key] = &one;
  }
  return doubtful;
}

}  // namespace detcheck
