#pragma once

#include <deque>

#include "core/events/job.h"

namespace detcheck {

// The norm of all a step's gradients.
double total_norm(const Vitals& vitals);

// How far a step has left the range.
struct Jump {
  std::optional<double> usual_loss;  // The recent median, if the loss has jumped.
  std::optional<double> most_norm;   // The recent highest, if the gradients have.

  explicit operator bool() const { return usual_loss || most_norm; }
};

// The range of one optimizer's losses and gradients in its latest steps. All of them must be finite.
class RecentRange {
 public:
  // If the step had had this loss and norm.
  Jump jump_of(const Vitals& vitals, std::optional<double> loss, double norm) const;
  void add(const Vitals& vitals);
  // The last parameter whose gradient has jumped, which is the first that a backward pass comes to.
  std::optional<size_t> last_to_jump(const Vitals& vitals) const;

 private:
  struct Point {
    std::optional<double> loss;
    double norm = 0;
    int64_t rows = 0;
    double rate = 0;
  };

  bool has_restarted(double rate) const;

  std::deque<Point> points_;
  Point early_;  // The medians of the first steps.
  double highest_rate_ = 0;
  // Each parameter's highest norm in this stretch of steps and in the one before.
  std::vector<double> highest_;
  std::vector<double> highest_before_;
  int64_t count_ = 0;
};

}  // namespace detcheck
