#pragma once

#include <functional>

#include "core/model/document.h"
#include "probes/bisect/delta.h"
#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Throws Error at the first mistake in the model.
using OpenModel = std::function<std::unique_ptr<Target>(ModelDocument)>;

// The first round of `run`: all the faults that it shows, without the search for their fixes.
Report check_briefly(Target& target, const CheckOptions& options);

// Options for trials: they tell nobody of their progress, and count against no limit.
CheckOptions for_trials(CheckOptions options);

// Whether `a` is an error of the same kind as `b`, at the same place.
bool is_same_fault(const Finding& a, const Finding& b);
bool shows(const Report& report, const Finding& fault);
bool has_error(const Report& report);
// The errors of `report` that `other` lacks.
std::vector<Finding> errors_beyond(const Report& report, const Report& other);
// A change may move a fault to another op, so any error of its kind counts, unless `sound` has it too.
TrialResult result_of(const Report& trial, const std::vector<Finding>& faults, const Report& sound);

// Counts trials for the progress line, and makes an invalid one inconclusive. Throws NoMoreRuns after an
// interrupt.
class Trials {
 public:
  explicit Trials(const CheckOptions& options) : progress_(options.progress) {}

  Report make(const std::function<Report()>& check);
  int count() const { return count_; }

 private:
  std::function<void(const Progress&)> progress_;
  int count_ = 0;
};

constexpr size_t kMostSets = 8;

std::vector<std::string> names_of(const Subset& set, const std::vector<std::string>& names);
// The first set is the minimal one.
void add_sets(Report& report, const std::vector<Subset>& sets, const std::vector<std::string>& names,
              Bisection bisection);

}  // namespace detcheck
