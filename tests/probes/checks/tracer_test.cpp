#include "probes/checks/nonfinite/tracer.h"

#include <doctest/doctest.h>

namespace detcheck {
namespace {

TEST_CASE("only a tensor with a NaN or Inf has an origin") {
  Tracer tracer;
  Probe loss{"loss", {.storage = 1}, Part::Loss};
  CHECK(tracer.arrivals(loss, {}).empty());
  loss.tensor.digest.nans = 1;
  CHECK(tracer.arrivals(loss, {}).size() == 1);
}

}  // namespace
}  // namespace detcheck
