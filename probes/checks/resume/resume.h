#pragma once

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Does a run that is stopped and resumed go on as the uninterrupted one does? `resumed` is called once that
// one has ended. A resumed program may start at any step, or train from the start and stop on the way.
Report check_resume(Target& whole, const std::function<std::unique_ptr<Target>()>& resumed,
                    const CheckOptions& options);

}  // namespace detcheck
