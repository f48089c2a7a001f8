#include "kernels/cuda/blas.h"

#include <utility>

#include "kernels/common/product_sizes.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {
namespace {

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

template <class T>
auto gemm_for() {
  if constexpr (std::is_same_v<T, float>) {
    return cublasSgemmStridedBatched_64;
  } else {
    return cublasDgemmStridedBatched_64;
  }
}

int64_t batch_stride(const Tensor& tensor) {
  return tensor.shape()[0] == 1 ? 0 : tensor.shape()[1] * tensor.shape()[2];
}

}  // namespace

Blas::Blas(Gpu& gpu) : gpu_(&gpu) {
  const Stream& stream = gpu.stream();
  check_blas(cublasCreate(&handle_));
  check_blas(cublasSetStream(handle_, stream.handle));
}

Blas::~Blas() { cublasDestroy(handle_); }

Tensor Blas::matmul(const Product& product) {
  ProductSizes sizes = sizes_of(product);
  Tensor result = gpu_->allocate(product.left.dtype(), {sizes.batch, sizes.m, sizes.n});
  if (batch_is_more_rows(product)) sizes.m *= std::exchange(sizes.batch, 1);
  visit_float("matrix product", result.dtype(), [&]<class T>(std::type_identity<T>) {
    const T one = 1;
    const T zero = 0;
    const Tensor& left = product.left;
    const Tensor& right = product.right;
    // cuBLAS reads column-major, and so sees every matrix transposed: (L R)' is R' L'.
    check_blas(gemm_for<T>()(handle_, product.transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N,
                             product.transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N, sizes.n, sizes.m, sizes.k,
                             &one, right.data<T>(), right.shape()[2], batch_stride(right), left.data<T>(),
                             left.shape()[2], batch_stride(left), &zero, result.data<T>(), sizes.n,
                             sizes.m * sizes.n, sizes.batch));
  });
  if (product.bias.has_storage()) add_bias(*gpu_, result, product.bias);
  return result;
}

}  // namespace detcheck::cuda
