#pragma once

#include "core/backend/backend.h"

namespace detcheck {

struct ProductSizes {
  int64_t batch;
  int64_t m;
  int64_t k;
  int64_t n;
};

inline ProductSizes sizes_of(const Product& product) {
  const Shape& left = product.left.shape();
  const Shape& right = product.right.shape();
  return {left[0] == 1 ? right[0] : left[0], left[product.transpose_left ? 2 : 1],
          left[product.transpose_left ? 1 : 2], right[product.transpose_right ? 1 : 2]};
}

// Whether the left matrices lie end to end and share one right matrix, so that they make one product.
inline bool batch_is_more_rows(const Product& product) {
  return product.right.shape()[0] == 1 && !product.transpose_left;
}

}  // namespace detcheck
