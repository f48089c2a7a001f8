#include "kernels/common/product_sizes.h"
#include "kernels/cpu/fold.h"
#include "kernels/cpu/matrices.h"

namespace detcheck::cpu {
namespace {

template <class T>
Matrix<T> matrix_of(const Tensor& tensor, bool transpose) {
  const Shape& shape = tensor.shape();
  const Matrix<T> stored{tensor.data<T>(), shape[2], 1, shape[0] == 1 ? 0 : shape[1] * shape[2]};
  return transpose ? stored.transposed() : stored;
}

// Exact, so the order is free. Floats come here only when k is 0.
template <class T>
void multiply_plainly(Machine& machine, const Matrices<T>& p) {
  machine.pool.run_ranges(p.batch * p.m, grain_of(p.n * p.k), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* sums = p.results + row * p.n;
      std::fill_n(sums, p.n, T(0));
      for (int64_t depth = 0; depth < p.k; ++depth) {
        const T factor = *p.left.at(row / p.m, row % p.m, depth);
        const T* others = p.right.at(row / p.m, depth, 0);
        for (int64_t j = 0; j < p.n; ++j) {
          const T term = combined<Combine::Mul>(factor, others[j * p.right.column_stride]);
          sums[j] = combined<Combine::Add>(sums[j], term);
        }
      }
      if (p.bias == nullptr) continue;
      for (int64_t j = 0; j < p.n; ++j) sums[j] = math::canonical(combined<Combine::Add>(sums[j], p.bias[j]));
    }
  });
}

}  // namespace

Tensor matmul(Machine& machine, const Product& product, const KernelChoice& kernel) {
  const ProductSizes sizes = sizes_of(product);
  Tensor result = machine.new_result(product.left.dtype(), {sizes.batch, sizes.m, sizes.n});
  if (result.size() == 0) return result;

  visit_number("matrix product", result.dtype(), [&]<class T>(std::type_identity<T>) {
    Matrices<T> matrices{sizes.batch,
                         sizes.m,
                         sizes.k,
                         sizes.n,
                         matrix_of<T>(product.left, product.transpose_left),
                         matrix_of<T>(product.right, product.transpose_right),
                         product.bias.data<T>(),
                         result.data<T>()};
    if (batch_is_more_rows(product)) {
      matrices.m *= sizes.batch;
      matrices.batch = 1;
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (sizes.k > 0 && kernel.family == KernelFamily::Native) return multiply_with_blas(machine, matrices);
      if (sizes.k > 0) return multiply_reference(machine, matrices);
    }
    multiply_plainly(machine, matrices);
  });
  return result;
}

}  // namespace detcheck::cpu
