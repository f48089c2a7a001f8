#pragma once

#include <stdexcept>

namespace detcheck {

// The check could not run: bad input, or a fault of the machine. Findings are data, never exceptions.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace detcheck
