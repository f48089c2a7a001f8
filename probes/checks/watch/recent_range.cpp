#include "probes/checks/watch/recent_range.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace detcheck {
namespace {

constexpr size_t kEarlySteps = 20;
constexpr size_t kRecentSteps = 100;
constexpr size_t kStepsAfterRestart = 30;
constexpr double kJump = 10;
// A model that has converged meets a hard sample now and then, which is far above all near it. So a spike
// must also be large beside the first steps: by its gradients, or by the progress that it takes back.
constexpr double kTimesEarlyNorm = 3;
constexpr double kShareOfProgress = 0.5;
constexpr double kRiseOfRestart = 1.5;
constexpr double kAllowanceOfRestart = 100;

template <class Points, class Field>
std::vector<double> sorted(const Points& points, Field field) {
  std::vector<double> values;
  for (const auto& point : points) {
    if (const std::optional<double> value = point.*field) values.push_back(*value);
  }
  std::ranges::sort(values);
  return values;
}

double median_of(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace

double total_norm(const Vitals& vitals) {
  double squares = 0;
  for (const double norm : vitals.norms) squares += norm * norm;
  return std::sqrt(squares);
}

Jump RecentRange::jump_of(const Vitals& vitals, std::optional<double> loss, double norm) const {
  Jump jump;
  if (points_.size() < kEarlySteps) return jump;
  // One sample weighs more in a short batch.
  const double usual_rows = median_of(sorted(points_, &Point::rows));
  const double shortness = vitals.rows > 0 ? std::max(1.0, usual_rows / static_cast<double>(vitals.rows)) : 1;
  const double allowance = shortness * (has_restarted(vitals.rate) ? kAllowanceOfRestart : 1);

  const double most_norm = sorted(points_, &Point::norm).back();
  if (most_norm > 0 && norm / allowance > std::max(kJump * most_norm, kTimesEarlyNorm * early_.norm))
    jump.most_norm = most_norm;
  const std::vector<double> losses = sorted(points_, &Point::loss);
  if (!loss || !early_.loss || losses.size() < kEarlySteps) return jump;
  const double usual = median_of(losses);
  const double spread = std::max(losses.back() - usual, usual - losses.front());
  const double least_rise =
      std::max({kJump * spread, std::abs(usual), kShareOfProgress * std::abs(*early_.loss - usual)});
  if ((*loss - usual) / allowance > least_rise && least_rise > 0) jump.usual_loss = usual;
  return jump;
}

// A rate above all earlier ones is no restart, and may well be the cause.
bool RecentRange::has_restarted(double rate) const {
  const auto is_lower = [&](const Point& point) { return kRiseOfRestart * point.rate < rate; };
  return rate <= highest_rate_ &&
         std::any_of(points_.end() - std::min<int64_t>(std::ssize(points_), kStepsAfterRestart),
                     points_.end(), is_lower);
}

void RecentRange::add(const Vitals& vitals) {
  points_.push_back({vitals.loss, total_norm(vitals), vitals.rows, vitals.rate});
  if (points_.size() > kRecentSteps) points_.pop_front();
  if (++count_ == kEarlySteps) {
    early_.norm = median_of(sorted(points_, &Point::norm));
    if (const std::vector<double> losses = sorted(points_, &Point::loss); !losses.empty())
      early_.loss = median_of(losses);
  }
  // A rate that has been up only for the latest steps is still new.
  if (points_.size() > kStepsAfterRestart)
    highest_rate_ = std::max(highest_rate_, points_[points_.size() - 1 - kStepsAfterRestart].rate);
  if (count_ % kRecentSteps == 0) highest_before_ = std::exchange(highest_, {});
  highest_.resize(vitals.norms.size());
  highest_before_.resize(vitals.norms.size());
  for (size_t i = 0; i < highest_.size(); ++i) highest_[i] = std::max(highest_[i], vitals.norms[i]);
}

std::optional<size_t> RecentRange::last_to_jump(const Vitals& vitals) const {
  for (size_t i = std::min(highest_.size(), vitals.norms.size()); i-- > 0;) {
    if (vitals.norms[i] > kJump * std::max(highest_[i], highest_before_[i])) return i;
  }
  return std::nullopt;
}

}  // namespace detcheck
