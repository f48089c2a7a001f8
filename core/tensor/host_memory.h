#pragma once

#include <cstddef>
#include <memory>

namespace detcheck {

// A block aligned for any vector load, or null if the machine cannot hold it. Large blocks are
// reused, because each step asks for the same sizes and fresh pages cost more than most kernels.
std::shared_ptr<std::byte> allocate_host(size_t bytes);

}  // namespace detcheck
