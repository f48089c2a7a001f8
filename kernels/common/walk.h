#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace detcheck {

// Visits the elements of a non-empty block in row-major order, in a source and a target that each have
// their own strides. Axes that lie end to end in both are merged, so that the runs are long.
class Walk {
 public:
  struct Axis {
    int64_t size;
    int64_t source_stride;
    int64_t target_stride;
  };

  // Without target strides, the target is dense.
  Walk(std::span<const int64_t> sizes, std::span<const int64_t> source,
       std::span<const int64_t> target = {}) {
    int64_t dense = 1;
    for (size_t i = sizes.size(); i-- > 0; dense *= sizes[i]) {
      if (sizes[i] != 1) add_outer({sizes[i], source[i], target.empty() ? dense : target[i]});
    }
    if (rank_ == 0) add_outer({1, 1, 1});
  }

  int rank() const { return rank_; }
  // Axis 0 is the innermost.
  const Axis& axis(int number) const { return axes_[number]; }
  bool source_is_dense() const { return rank_ == 1 && axes_[0].source_stride == 1; }

  // Calls `visit(source offset, target offset, length)` for the runs along axis 0 that cover `count`
  // elements from position `first`.
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, Visit&& visit) const {
    std::array<int64_t, kMostAxes> coordinates;
    int64_t skipped = first % axes_[0].size;
    int64_t rest = first / axes_[0].size;
    int64_t source = 0;
    int64_t target = 0;
    for (int i = 1; i < rank_; rest /= axes_[i++].size) {
      coordinates[i] = rest % axes_[i].size;
      source += coordinates[i] * axes_[i].source_stride;
      target += coordinates[i] * axes_[i].target_stride;
    }
    while (count > 0) {
      const int64_t length = std::min(count, axes_[0].size - skipped);
      visit(source + skipped * axes_[0].source_stride, target + skipped * axes_[0].target_stride, length);
      count -= length;
      skipped = 0;
      for (int i = 1; i < rank_; ++i) {
        source += axes_[i].source_stride;
        target += axes_[i].target_stride;
        if (++coordinates[i] < axes_[i].size) break;
        coordinates[i] = 0;
        source -= axes_[i].size * axes_[i].source_stride;
        target -= axes_[i].size * axes_[i].target_stride;
      }
    }
  }

  // Copies `count` elements from position `first` to the start of a dense buffer.
  template <class T>
  void read(const T* source, int64_t first, int64_t count, T* buffer) const {
    const int64_t stride = axes_[0].source_stride;
    for_each_run(first, count, [&](int64_t from, int64_t, int64_t length) {
      copy_run(source + from, stride, buffer, 1, length);
      buffer += length;
    });
  }

  template <class T>
  static void copy_run(const T* source, int64_t source_stride, T* target, int64_t target_stride,
                       int64_t length) {
    if (target_stride == 1 && source_stride == 1) {
      std::memcpy(target, source, length * sizeof(T));
    } else if (target_stride == 1 && source_stride == 0) {
      std::fill_n(target, length, T{*source});
    } else {
      for (int64_t i = 0; i < length; ++i) target[i * target_stride] = source[i * source_stride];
    }
  }

 private:
  // Each axis that is kept at least doubles the number of elements.
  static constexpr int kMostAxes = 63;

  void add_outer(const Axis& outer) {
    if (rank_ > 0) {
      Axis& inner = axes_[rank_ - 1];
      if (outer.source_stride == inner.size * inner.source_stride &&
          outer.target_stride == inner.size * inner.target_stride) {
        inner.size *= outer.size;
        return;
      }
    }
    axes_[rank_++] = outer;
  }

  std::array<Axis, kMostAxes> axes_;
  int rank_ = 0;
};

// Calls `visitor` with a std::type_identity of the unsigned integer that is `bytes` wide, for code
// that moves elements without reading them.
template <class Visitor>
decltype(auto) visit_width(size_t bytes, Visitor&& visitor) {
  if (bytes == 1) return visitor(std::type_identity<uint8_t>{});
  if (bytes == 2) return visitor(std::type_identity<uint16_t>{});
  if (bytes == 4) return visitor(std::type_identity<uint32_t>{});
  return visitor(std::type_identity<uint64_t>{});
}

}  // namespace detcheck
