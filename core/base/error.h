#pragma once

#include <atomic>
#include <stdexcept>

namespace detcheck {

// The check could not run: bad input, or a fault of the machine. Findings are data, never exceptions.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An interrupt only asks a check to end, so that it can put files back and report what it has found.
// The failure of a run that it cut short.
constexpr const char* kInterrupted = "the check was interrupted";

// A signal handler adds to it.
inline std::atomic<int> interrupt_count = 0;

inline int interrupts() { return interrupt_count.load(std::memory_order_relaxed); }

}  // namespace detcheck
