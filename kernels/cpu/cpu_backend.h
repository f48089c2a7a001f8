#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "kernels/common/lend_threads.h"

namespace detcheck {

// The instruction sets that this machine runs, best first; the last is "scalar".
std::vector<std::string> available_isas();

// The cores that this process may use.
int available_threads();

// With fusion, elementwise kernels and gathers wait to run together, so results are read through `to_host`.
enum class Fusion : uint8_t { Off, On };

// Backends with different settings can be used in turn in one process. Throws Error if this machine
// lacks the instruction set. With a lender, it starts no threads of its own.
std::shared_ptr<Backend> make_cpu_backend(int threads, const std::string& isa, Fusion fusion = Fusion::Off,
                                          LendThreads lender = nullptr);

}  // namespace detcheck
