#pragma once

#include <cstdint>

#include "kernels/common/isa.h"

namespace detcheck::cpu {

constexpr int64_t kTileRows = 6;
constexpr int64_t kMostPanelBytes = 512 << 10;

// What may be packed of the right operand at a time, to stay in the second-level cache.
int64_t panel_bytes();

// Up to kTileRows rows of a product, over one block of k.
template <class T>
struct TileRow {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const T* left;
  int64_t left_row_stride;
  int64_t left_depth_stride;
  const T* panels;  // As `pack_right` leaves them.
  T* results;
  int64_t result_stride;
  bool accumulate;  // Adds to the results of earlier blocks.
  const T* bias;    // Added last, unless it is null.
  // For `multiply_gathered`, in place of the strides: element (i, k) is left[left_rows[i] + left_depths[k]].
  const int64_t* left_rows;
  const int64_t* left_depths;
  // What a later call will read. With each step in k, `multiply` fetches from one stride further on.
  uintptr_t ahead;
  int64_t ahead_stride;
};

// The part of the reference product that is written in vector instructions.
template <class T>
struct TileKernels {
  int64_t width;  // The columns of a tile.
  // Rearranges [depth, columns] as panels of [depth, width], and pads the last with zeros. One of the
  // strides is 1.
  void (*pack_right)(const T* source, int64_t depth_stride, int64_t column_stride, int64_t depth,
                     int64_t columns, T* panels);
  void (*multiply)(const TileRow<T>& row);
  void (*multiply_gathered)(const TileRow<T>& row);
  // Writes the columns of a [rows, columns] matrix as the rows of `target`.
  void (*transpose)(const T* source, int64_t source_stride, int64_t rows, int64_t columns, T* target,
                    int64_t target_stride);

  // The most columns of this depth that can be packed at a time.
  int64_t widest(int64_t depth) const { return panel_bytes() / (depth * int64_t{sizeof(T)}) / width * width; }
};

// Defined for float and double.
template <class T>
TileKernels<T> tile_kernels(Isa isa);

}  // namespace detcheck::cpu
