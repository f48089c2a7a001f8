#pragma once

#include <functional>

#include "core/model/document.h"
#include "probes/checks/runner.h"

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

}  // namespace detcheck
