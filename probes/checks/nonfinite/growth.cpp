#include "probes/checks/nonfinite/growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace detcheck {
namespace {

constexpr double kDivergence = 1000;

// A loss or a weight may well begin near 0.
double floored(double size) { return std::max(size, 1.0); }

}  // namespace

void Growth::add(Records& records, Point point) {
  if (records.empty() || point.size > 10 * records.back().size) records.push_back(point);
}

void Growth::on_probe(const Probe& probe, const Event& event) {
  const double size = std::abs(probe.value);
  if (probe.part == Part::Loss && std::isfinite(size)) {
    Records& records = losses_[event.stream.number()];
    // A spike from which the run has come back is no divergence.
    if (!records.empty() && event.step > records.back().step && size < 10 * floored(records.front().size))
      records.resize(1);
    add(records, {event.step, size});
  } else if (probe.part == Part::Parameter && probe.tensor.digest.finite()) {
    Records& records = weights_[event.stream.number()];
    if (!records.empty() && probe.phase == Phase::Init) {
      records.front().size = std::max(records.front().size, size);
    } else {
      // What an update leaves is what the next step begins with.
      add(records, {event.step + (probe.phase == Phase::Update ? 1 : 0), size});
    }
  }
}

std::string Growth::in_words(std::string_view what, const Records& records, int64_t step) {
  const auto later = std::ranges::find_if(records, [&](const Point& point) { return point.step > step; });
  if (later == records.begin() || std::prev(later)->size < kDivergence * floored(records.front().size))
    return "";
  return fmt::format("{} grew from {:.3g} to {:.3g} by step {}", what, records.front().size,
                     std::prev(later)->size, std::prev(later)->step);
}

std::string Growth::before(int stream, int64_t step) const {
  const std::string loss = losses_.contains(stream) ? in_words("the loss", losses_.at(stream), step) : "";
  return !loss.empty() || !weights_.contains(stream)
             ? loss
             : in_words("the largest weight", weights_.at(stream), step);
}

}  // namespace detcheck
