#include <array>
#include <optional>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/map_loops.h"
#include "kernels/walk.h"

namespace detcheck::cpu {
namespace {

// Broadcast operands are spread into buffers of this many elements, which stay in the nearest cache.
// So each function needs only one loop, over dense arrays.
constexpr int64_t kBlock = 1024;
constexpr size_t kMostOperands = 3;

class Operand {
 public:
  Operand(const Tensor& tensor, const Tensor& result)
      : bytes_(tensor.bytes()), width_(size_of(tensor.dtype())), uniform_(tensor.size() == 1) {
    if (tensor.size() == result.size()) return;
    walk_.emplace(result.shape(), broadcast_strides(tensor.shape(), result.shape()));
  }

  bool dense() const { return !walk_; }

  // `used` says that the buffer holds an earlier block, which was no shorter.
  const void* block(int64_t first, int64_t count, void* buffer, bool used) const {
    if (dense()) return bytes_ + first * width_;
    if (uniform_ && used) return buffer;
    visit_width(width_, [&]<class Bits>(std::type_identity<Bits>) {
      walk_->read(reinterpret_cast<const Bits*>(bytes_), first, count, static_cast<Bits*>(buffer));
    });
    return buffer;
  }

 private:
  const std::byte* bytes_;
  size_t width_;
  bool uniform_;
  std::optional<Walk> walk_;
};

bool is_square(Fn fn, std::span<const Tensor> operands) {
  return fn == Fn::Pow && operands[1].size() == 1 && operands[1].at(0) == 2;
}

}  // namespace

Tensor map(Machine& machine, Fn fn, std::span<const Tensor> operands, const Shape& shape) {
  if (is_square(fn, operands)) return map(machine, Fn::Mul, std::array{operands[0], operands[0]}, shape);
  const DType dtype = operands.back().dtype();
  const MapLoop loop = map_loop(fn, dtype, machine.isa);
  Tensor result = Tensor::uninitialized(loop.gives_bool ? DType::Bool : dtype, shape);
  if (result.size() == 0) return result;

  std::array<std::optional<Operand>, kMostOperands> sources;
  int64_t block = kGrain;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!sources[i].emplace(operands[i], result).dense()) block = kBlock;
  }
  const size_t width = size_of(result.dtype());
  machine.pool.run_ranges(result.size(), kGrain, [&](int64_t begin, int64_t end) {
    alignas(64) std::byte buffers[kMostOperands][kBlock * sizeof(double)];
    std::array<const void*, kMostOperands> blocks{};
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      for (size_t i = 0; i < operands.size(); ++i) {
        blocks[i] = sources[i]->block(first, count, buffers[i], first > begin);
      }
      loop.run(blocks.data(), result.bytes() + first * width, count);
    }
  });
  return result;
}

}  // namespace detcheck::cpu
