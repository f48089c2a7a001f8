#include "probes/checks/watch/recent_range.h"

#include <doctest/doctest.h>

namespace detcheck {
namespace {

Vitals step_with(double loss, double norm, int64_t rows = 32, double rate = 0.1) {
  Vitals vitals;
  vitals.loss = loss;
  vitals.norms = {norm, 0};
  vitals.rows = rows;
  vitals.rate = rate;
  return vitals;
}

void train(RecentRange& range, int steps, double loss, double norm, double rate = 0.1) {
  for (int step = 0; step < steps; ++step) {
    const double noise = 1 + (step % 5 * 0.01);
    range.add(step_with(loss * noise, norm * noise, 32, rate));
  }
}

Jump jump_at(const RecentRange& range, const Vitals& step) {
  return range.jump_of(step, step.loss, total_norm(step));
}

TEST_CASE("the loss and the gradients are judged apart, and only after the first steps") {
  RecentRange range;
  train(range, 19, 2, 1);
  CHECK_FALSE(jump_at(range, step_with(1e6, 1e6)));
  train(range, 1, 2, 1);
  CHECK_FALSE(jump_at(range, step_with(3, 9)));
  const Jump of_loss = jump_at(range, step_with(9, 1));
  CHECK(of_loss.usual_loss.has_value());
  CHECK_FALSE(of_loss.most_norm.has_value());
  const Jump of_norm = jump_at(range, step_with(2, 20));
  CHECK(of_norm.most_norm.has_value());
  CHECK_FALSE(of_norm.usual_loss.has_value());
}

TEST_CASE("a short batch may jump further, in proportion") {
  RecentRange range;
  train(range, 50, 2, 1);
  CHECK(jump_at(range, step_with(2, 100)));
  CHECK_FALSE(jump_at(range, step_with(2, 100, 2)));
  CHECK(jump_at(range, step_with(2, 400, 2)));
}

TEST_CASE("a restart of the learning rate is excused, and a rate above all earlier ones is not") {
  RecentRange range;
  train(range, 50, 2, 1, 0.1);
  train(range, 50, 2, 1, 0.001);
  CHECK_FALSE(jump_at(range, step_with(20, 50, 32, 0.1)));
  CHECK(jump_at(range, step_with(20, 50, 32, 1)));
  train(range, 30, 2, 1, 0.1);
  CHECK(jump_at(range, step_with(20, 50, 32, 0.1)));
}

TEST_CASE("a hard sample after convergence is no spike, unless it is large beside the first steps") {
  RecentRange range;
  train(range, 20, 2, 1);
  train(range, 200, 1e-4, 1e-4);
  CHECK_FALSE(jump_at(range, step_with(0.1, 0.5)));
  CHECK(jump_at(range, step_with(1.5, 0.5)));
  CHECK(jump_at(range, step_with(0.1, 4)));
}

}  // namespace
}  // namespace detcheck
