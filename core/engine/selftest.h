#pragma once

#include <string>
#include <vector>

#include "core/backend/backend.h"

namespace detcheck {

// One reference kernel, run on fixed inputs in each of its types.
struct SelftestResult {
  std::string kernel;
  uint64_t fingerprint = 0;
  uint64_t expected = 0;  // Stored with this numerics version.

  bool passed() const { return fingerprint == expected; }
};

std::vector<SelftestResult> selftest(Backend& backend);

}  // namespace detcheck
