#include "core/engine/run_profile.h"

#include <algorithm>

namespace detcheck {
namespace {

// Shapes that change in each step would otherwise grow the list without end.
constexpr size_t kMostLaunchesOfSite = 16;

}  // namespace

RunProfile::Scope RunProfile::enter(const Site* site, int64_t step) {
  if (profiler_ == nullptr) return Scope(nullptr);
  step_ = step;
  if (!step_range_) step_range_ = profiler_->begin_range("step " + std::to_string(step));
  if (!phase_range_ || site->phase != phase_) {
    if (phase_range_) profiler_->end_range(*phase_range_);
    phase_ = site->phase;
    phase_range_ = profiler_->begin_range(std::string(name_of(phase_)));
  }
  if (lists_launches_) tagged_.push_back(site);
  profiler_->begin_op(site->node, tagged_.size());
  return Scope(profiler_);
}

void RunProfile::collect() {
  if (tagged_.empty()) return;
  Profiler::Records records = profiler_->collect();
  if (!records.gap.empty()) launches_.gap = records.gap;
  for (auto& [tag, launch] : records.launches) {
    if (tag > tagged_.size()) continue;
    std::vector<KernelLaunch>& known = launches_.by_site[tagged_[tag - 1]];
    const auto is_like = [&like = launch](const KernelLaunch& other) { return other.is_like(like); };
    if (known.size() == kMostLaunchesOfSite || std::ranges::any_of(known, is_like)) continue;
    launch.step = step_;
    known.push_back(std::move(launch));
  }
  tagged_.clear();
}

void RunProfile::end_step() {
  for (std::optional<uint64_t>* range : {&phase_range_, &step_range_}) {
    if (*range) profiler_->end_range(**range);
    range->reset();
  }
}

}  // namespace detcheck
