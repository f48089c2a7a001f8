#include "core/tensor/host_memory.h"

#include <doctest/doctest.h>

#include <array>
#include <cstdint>
#include <random>

namespace detcheck {

TEST_CASE("blocks of mixed sizes are aligned and never overlap") {
  struct Block {
    std::shared_ptr<std::byte> data;
    size_t bytes = 0;
  };
  std::array<Block, 24> blocks;
  for (const uint64_t seed : {1, 2}) {
    std::mt19937_64 random(seed);
    int faults = 0;
    for (int turn = 0; turn < 2000; ++turn) {
      const size_t bytes = (size_t{1} << (12 + random() % 14)) + random() % 3 * 5000;
      const Block fresh{allocate_host(bytes), bytes};
      std::byte* const data = fresh.data.get();
      REQUIRE(data != nullptr);
      data[bytes - 1] = std::byte{1};
      faults += reinterpret_cast<uintptr_t>(data) % 64 != 0 ? 1 : 0;
      for (const Block& held : blocks) {
        faults += held.data.get() < data + bytes && data < held.data.get() + held.bytes ? 1 : 0;
      }
      blocks[random() % blocks.size()] = fresh;
    }
    CHECK(faults == 0);
    blocks = {};
  }
}

}  // namespace detcheck
