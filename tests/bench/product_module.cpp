// Lets the benchmark time the reference product in the process that times NumPy's and PyTorch's.

#include <cstring>
#include <map>

#include "kernels/cpu/cpu_backend.h"

namespace detcheck {
namespace {

Tensor borrowed(float* elements, int64_t rows, int64_t columns, bool is_transposed) {
  const std::shared_ptr<std::byte> unowned(std::shared_ptr<void>(), reinterpret_cast<std::byte*>(elements));
  return {DType::Float32, is_transposed ? Shape{1, columns, rows} : Shape{1, rows, columns}, unowned};
}

}  // namespace

// `sizes` is m, k, n, whether each operand is transposed, and the threads. `results` may be null.
extern "C" __attribute__((visibility("default"))) void multiply(const char* isa, const int64_t* sizes,
                                                                float* left, float* right, float* results) {
  static std::map<std::pair<std::string, int64_t>, std::shared_ptr<Backend>> backends;
  std::shared_ptr<Backend>& backend = backends[{isa, sizes[5]}];
  if (!backend)
    backend = make_cpu_backend(static_cast<int>(sizes[5]), *isa != 0 ? isa : available_isas().front());
  const Product product{.left = borrowed(left, sizes[0], sizes[1], sizes[3] != 0),
                        .right = borrowed(right, sizes[1], sizes[2], sizes[4] != 0),
                        .transpose_left = sizes[3] != 0,
                        .transpose_right = sizes[4] != 0};
  const Tensor result = backend->matmul(product, {KernelFamily::Reference});
  if (results != nullptr) std::memcpy(results, result.bytes(), result.byte_size());
}

}  // namespace detcheck
