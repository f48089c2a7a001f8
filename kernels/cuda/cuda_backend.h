#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/backend/backend.h"

namespace detcheck {

// `device` is the name that reports give it. The profiler is made when a run first asks for it. Throws Error,
// with the reason, if the card cannot be used.
std::unique_ptr<Backend> make_cuda_backend(std::string device, int ordinal,
                                           std::function<std::unique_ptr<Profiler>()> make_profiler);

}  // namespace detcheck
