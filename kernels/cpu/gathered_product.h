#pragma once

#include <cstdint>
#include <span>

#include "core/tensor/tensor.h"
#include "kernels/cpu/tiles.h"

namespace detcheck::cpu {

using Offsets = std::span<const int64_t>;

// A matrix that is never stored: element (i, j) is data[rows[i] + columns[j]].
template <class T>
struct Gathered {
  const T* data;
  Offsets rows;
  Offsets columns;
};

// The right operand of products in the reference order, laid out for the tiles. Defined for float and double.
template <class T>
class PackedOperand {
 public:
  PackedOperand(Isa isa, const Gathered<T>& matrix);

  // Each block of rows must be packed before `multiply`, on any thread.
  int64_t blocks() const;
  void pack(int64_t block) const;

  // On the calling thread. The result is row-major, and lasts until that thread's next call.
  const T* multiply(const Gathered<T>& left) const;

 private:
  T* panels(int64_t first_row, int64_t depth, int64_t first_column) const {
    return packed_.data<T>() + first_row * packed_.shape()[1] + first_column * depth;
  }

  TileKernels<T> kernels_;
  Isa isa_;
  Gathered<T> matrix_;
  Tensor packed_;
};

// Writes a row-major matrix through offsets, as Gathered reads one.
template <class T>
void place(Isa isa, const T* source, T* data, Offsets rows, Offsets columns);

// Adds to the elements instead, from the first row to the last.
template <class T>
void add_in_place(Isa isa, const T* source, T* data, Offsets rows, Offsets columns);

}  // namespace detcheck::cpu
