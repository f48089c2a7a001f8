// The fingerprint, for the user's process. It is loaded through ctypes, so that one build serves every
// CPython.

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "kernels/common/lend_threads.h"
#include "kernels/digest/host_digest.h"

namespace {

using detcheck::Digest;

// A DType and a rank, then that many sizes and strides.
struct Layout {
  explicit Layout(const int64_t* numbers)
      : dtype(static_cast<detcheck::DType>(numbers[0])),
        sizes(numbers + 2, numbers[1]),
        strides(numbers + 2 + numbers[1], numbers[1]) {}

  detcheck::DType dtype;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

// A digest is a sum, so it does not matter which thread takes which part of the outermost axis.
struct SharedWork {
  void take_parts() {
    std::vector<int64_t> sizes(layout.sizes.begin(), layout.sizes.end());
    const auto axis =
        std::find_if(sizes.begin(), sizes.end() - 1, [](int64_t size) { return size > 1; }) - sizes.begin();
    const int64_t rows = sizes[axis];
    const auto row_bytes = layout.strides[axis] * static_cast<int64_t>(size_of(layout.dtype));
    int64_t row_length = 1;
    for (size_t inner = axis + 1; inner < sizes.size(); ++inner) row_length *= sizes[inner];
    for (int64_t part = next++; part < parts; part = next++) {
      const int64_t begin = rows * part / parts;
      sizes[axis] = rows * (part + 1) / parts - begin;
      const Digest own =
          digest_view(origin + begin * row_bytes, layout.dtype, sizes, layout.strides, begin * row_length);
      const std::lock_guard lock(mutex);
      total += own;
    }
  }

  const char* origin;
  Layout layout;
  int64_t parts;
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  Digest total;
};

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void detcheck_digest(const void* origin, const int64_t* numbers,
                                                    Digest* digest) {
  const Layout layout(numbers);
  *digest = digest_view(origin, layout.dtype, layout.sizes, layout.strides);
}

// This library has no threads itself.
[[gnu::visibility("default")]] void detcheck_digest_together(const char* origin, const int64_t* numbers,
                                                             Digest* digest, detcheck::LendThreads parallel,
                                                             unsigned threads) {
  SharedWork work{origin, Layout(numbers), threads};
  parallel([](void* shared) { static_cast<SharedWork*>(shared)->take_parts(); }, &work, threads, 0);
  *digest = work.total;
}

}  // extern "C"
