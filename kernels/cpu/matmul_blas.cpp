#include <cblas.h>
#include <dlfcn.h>

#include <cstdlib>
#include <limits>
#include <optional>
#include <string>

#include "core/math/ieee.h"
#include "kernels/cpu/matrices.h"

namespace detcheck::cpu {
namespace {

// The multiply-adds that are worth handing to another thread.
constexpr int64_t kSmallestShare = int64_t{1} << 18;

struct Blas {
  decltype(&cblas_sgemm) sgemm;
  decltype(&cblas_dgemm) dgemm;
};

// OpenBLAS starts spinning threads as it loads, unless this variable says that it has only one.
// The pool calls it from each of its own threads instead.
void* open_without_threads() {
  constexpr const char* kVariable = "OPENBLAS_NUM_THREADS";
  std::optional<std::string> before;
  if (const char* value = std::getenv(kVariable)) before = value;
  setenv(kVariable, "1", 1);
  void* library = dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_LOCAL);
  if (before) {
    setenv(kVariable, before->c_str(), 1);
  } else {
    unsetenv(kVariable);
  }
  return library;
}

Blas load_blas() {
  void* library = open_without_threads();
  const auto find = [&](const char* name) {
    void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr) throw Error(std::string("native kernels need OpenBLAS: ") + dlerror());
    return symbol;
  };
  reinterpret_cast<decltype(&openblas_set_num_threads)>(find("openblas_set_num_threads"))(1);
  return {reinterpret_cast<decltype(&cblas_sgemm)>(find("cblas_sgemm")),
          reinterpret_cast<decltype(&cblas_dgemm)>(find("cblas_dgemm"))};
}

template <class T>
auto gemm_for() {
  static const Blas blas = load_blas();
  if constexpr (std::is_same_v<T, float>) {
    return blas.sgemm;
  } else {
    return blas.dgemm;
  }
}

struct Storage {
  CBLAS_TRANSPOSE transpose;
  blasint leading;
};

template <class T>
Storage storage_of(const Matrix<T>& matrix, int64_t columns) {
  if (matrix.column_stride == 1 && matrix.row_stride >= columns) {
    return {CblasNoTrans, static_cast<blasint>(matrix.row_stride)};
  }
  return {CblasTrans, static_cast<blasint>(matrix.column_stride)};
}

template <class T>
DETCHECK_INLINE void finish_rows(T* results, int64_t stride, int64_t rows, int64_t columns, const T* bias) {
  for (int64_t row = 0; row < rows; ++row, results += stride) {
    for (int64_t j = 0; j < columns; ++j) {
      results[j] = math::canonical(bias != nullptr ? results[j] + bias[j] : results[j]);
    }
  }
}

}  // namespace

// The longer side of the result is cut into one share for each thread, as a threaded BLAS would cut it.
template <class T>
void multiply_with_blas(Machine& machine, const Matrices<T>& p) {
  if (std::max({p.m, p.k, p.n}) > std::numeric_limits<blasint>::max()) return multiply_reference(machine, p);
  const auto gemm = gemm_for<T>();
  const auto finish = compiled_for<finish_rows<T>>(machine.isa);
  const Storage left = storage_of(p.left, p.k);
  const Storage right = storage_of(p.right, p.n);

  const int64_t work = p.m * p.n * p.k;
  const int64_t wanted =
      std::min(divide_up(machine.pool.threads(), p.batch), divide_up(work, kSmallestShare));
  const bool by_rows = p.m >= p.n;
  const int64_t side = by_rows ? p.m : p.n;
  const int64_t share = divide_up(side, wanted);
  const int64_t shares = divide_up(side, share);
  const int64_t grain = shares > 1 ? 1 : divide_up(kSmallestShare, work);
  machine.pool.run_ranges(p.batch * shares, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task / shares;
      const int64_t first = task % shares * share;
      const int64_t row = by_rows ? first : 0;
      const int64_t column = by_rows ? 0 : first;
      const int64_t rows = by_rows ? std::min(share, side - first) : p.m;
      const int64_t columns = by_rows ? p.n : std::min(share, side - first);
      T* results = p.results + (batch * p.m + row) * p.n + column;
      gemm(CblasRowMajor, left.transpose, right.transpose, rows, columns, p.k, 1, p.left.at(batch, row, 0),
           left.leading, p.right.at(batch, 0, column), right.leading, 0, results, p.n);
      finish(results, p.n, rows, columns, p.bias != nullptr ? p.bias + column : nullptr);
    }
  });
}

template void multiply_with_blas(Machine&, const Matrices<float>&);
template void multiply_with_blas(Machine&, const Matrices<double>&);

}  // namespace detcheck::cpu
