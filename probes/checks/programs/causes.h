#pragma once

#include <span>

#include "probes/checks/programs/yardstick.h"

namespace detcheck {

// One fault, wherever it shows.
struct Cause {
  Deviation first;
  Phase phase = Phase::Forward;
  std::vector<std::string> names;  // Of the tensors that show it.
  std::set<std::string> units;     // Of the ops that may hold it.
  std::set<std::string> modules;
  std::vector<double> factors;  // Of a step's backward passes, if it is that they differ.
};

struct Diagnosis {
  std::vector<Cause> causes;
  std::vector<const Deviation*> judged;  // Without those that cannot be compared, or follow from a cause.
};

Diagnosis diagnose(std::span<const Deviation> deviations, const Yardstick& yardstick, int ranks);

// The keys of faulty values from which the next stretch is faulty too. The two programs may only draw that
// boundary at different places, as when one adds a bias outside its module.
std::set<std::string> doubtful_boundaries(std::span<const Deviation> deviations);

}  // namespace detcheck
