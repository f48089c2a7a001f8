#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "tests/emulator/memory.h"

namespace detcheck::emulator {
namespace {

// Null unless the whole batch lies in one allocation.
template <class T>
T* host_matrices(T* first, int64_t rows, int64_t columns, int64_t lead, int64_t stride, int64_t batch) {
  if (lead < std::max<int64_t>(1, rows)) return nullptr;
  const int64_t reach = (batch - 1) * stride + (columns - 1) * lead + rows;
  return reinterpret_cast<T*>(host_range(first, reach * sizeof(T)));
}

}  // namespace

template <class T>
cublasStatus_t gemm(cublasHandle_t /*handle*/, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m,
                    int64_t n, int64_t k, const T* alpha, const T* a, int64_t lda, int64_t stride_a,
                    const T* b, int64_t ldb, int64_t stride_b, const T* beta, T* c, int64_t ldc,
                    int64_t stride_c, int64_t batch) {
  const bool turn_a = op_a == CUBLAS_OP_T;
  const bool turn_b = op_b == CUBLAS_OP_T;
  a = host_matrices(a, turn_a ? k : m, turn_a ? m : k, lda, stride_a, batch);
  b = host_matrices(b, turn_b ? n : k, turn_b ? k : n, ldb, stride_b, batch);
  c = host_matrices(c, m, n, ldc, stride_c, batch);
  if (a == nullptr || b == nullptr || c == nullptr) return CUBLAS_STATUS_INVALID_VALUE;

  std::vector<T> sums(m);
  for (int64_t matrix = 0; matrix < batch; ++matrix, a += stride_a, b += stride_b, c += stride_c) {
    for (int64_t j = 0; j < n; ++j) {
      std::ranges::fill(sums, T(0));
      for (int64_t depth = 0; depth < k; ++depth) {
        const T factor = turn_b ? b[depth * ldb + j] : b[j * ldb + depth];
        for (int64_t i = 0; i < m; ++i)
          sums[i] += (turn_a ? a[i * lda + depth] : a[depth * lda + i]) * factor;
      }
      for (int64_t i = 0; i < m; ++i) {
        c[j * ldc + i] = *beta == 0 ? *alpha * sums[i] : *alpha * sums[i] + *beta * c[j * ldc + i];
      }
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

template decltype(gemm<float>) gemm<float>;
template decltype(gemm<double>) gemm<double>;

}  // namespace detcheck::emulator
