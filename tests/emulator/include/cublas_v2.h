#pragma once

// The part of cuBLAS that the backend uses: column-major products, which check their arguments.

#include <cuda_runtime.h>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 };
using cublasHandle_t = struct cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasDestroy(cublasHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUBLAS_STATUS_SUCCESS;
}
inline const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "CUBLAS_STATUS_INVALID_VALUE"; }

namespace detcheck::emulator {
template <class T>
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m,
                    int64_t n, int64_t k, const T* alpha, const T* a, int64_t lda, int64_t stride_a,
                    const T* b, int64_t ldb, int64_t stride_b, const T* beta, T* c, int64_t ldc,
                    int64_t stride_c, int64_t batch);
}

constexpr auto cublasSgemmStridedBatched_64 = detcheck::emulator::gemm<float>;
constexpr auto cublasDgemmStridedBatched_64 = detcheck::emulator::gemm<double>;
// NOLINTEND(readability-identifier-naming)
