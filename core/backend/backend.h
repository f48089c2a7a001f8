#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/events/site.h"
#include "core/math/fn.h"
#include "core/tensor/digest.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// Names a device's work for outside profilers, and tells which kernels each op launched.
class Profiler {
 public:
  struct Records {
    std::vector<std::pair<uint64_t, KernelLaunch>> launches;  // With their ops' tags, oldest first.
    std::string gap;                                          // Why some may be missing.
  };

  virtual ~Profiler() = default;
  // Ranges may overlap, since runs are read side by side.
  virtual uint64_t begin_range(const std::string& name) = 0;
  virtual void end_range(uint64_t range) = 0;
  // The kernels launched until end_op are recorded, unless the tag is 0.
  virtual void begin_op(const std::string& name, uint64_t tag) = 0;
  virtual void end_op() = 0;
  // Those not yet collected. The device must have finished its work.
  virtual Records collect() = 0;
};

struct KernelChoice {
  KernelFamily family = KernelFamily::Reference;
  // Makes a native kernel whose order is free commit its updates in this seed's order, on any number
  // of threads. Seed 0 is the reverse of the source order; the others shuffle it.
  std::optional<uint64_t> order_seed;
};

// A strided window on a tensor's elements. Strides may be zero or negative.
struct Layout {
  int64_t offset = 0;
  Shape strides;
};

struct Product {
  Tensor left;   // [batch, m, k], or [batch, k, m] if transposed.
  Tensor right;  // [batch, k, n], or [batch, n, k] if transposed.
  bool transpose_left = false;
  bool transpose_right = false;
  Tensor bias;  // [n], added last; without storage if there is none.
};

// A float convolution without padding, whose last windows end where the images do. No size is zero.
// One of the tensors has no storage, and is wanted: the features, or, given their gradient, the
// gradient of the images or of the weights.
struct Convolution {
  Tensor images;    // [batch, channels, height, width]
  Tensor weights;   // [filters, channels of a group, window height, window width]
  Tensor features;  // [batch, filters, windows down, windows across]
  Shape strides;
  Shape dilations;

  const Tensor& wanted() const {
    return !images.has_storage() ? images : (!weights.has_storage() ? weights : features);
  }
};

enum class Combine : uint8_t { Replace, Add, Mul, Min, Max };

struct Scatter {
  Tensor base;     // [outer, n, inner]; without storage it stands for zeros.
  Tensor updates;  // [outer, m, inner]
  Tensor rows;     // int64 [m], each in [0, n).
  Combine combine = Combine::Add;
};

struct Draw {
  enum class Kind : uint8_t { Normal, Uniform };
  Kind kind = Kind::Uniform;
  double first = 0;   // The mean, or the lowest value.
  double second = 1;  // The deviation, or the value that all stay below.
};

// The kernels that every op is built from, on one device. Ops check shapes and indices once, for
// all devices; kernels trust them. Any size may be zero. Kernels that do arithmetic take float32,
// float64, int32 and int64 (ops widen the 16-bit types), and the reference ones store every NaN as the
// canonical one.
class Backend {
 public:
  struct Description {
    std::string device;
    std::string isa;
    std::string card;        // A GPU's name.
    int threads = 1;         // 0 on a GPU.
    bool is_queued = false;  // Its work goes on after each call returns.
  };

  virtual ~Backend() = default;
  virtual Description describe() const = 0;
  // Whose work follows, for a backend that spans several machines.
  virtual void use_worker(int /*worker*/) {}

  // Queues its work on the caller's stream from now on, if it is a GPU.
  virtual void use_stream(void* /*stream*/) {}
  // Until the next offer, the first result of this type and size may be put in this memory.
  virtual void offer(const Tensor& /*memory*/) {}

  virtual Tensor allocate(DType dtype, Shape shape) = 0;
  virtual Tensor from_host(const Tensor& tensor) = 0;
  virtual Tensor to_host(const Tensor& tensor) = 0;

  // Operands broadcast to `shape`.
  virtual Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) = 0;
  // Between any two dtypes.
  virtual Tensor cast(const Tensor& tensor, DType dtype) = 0;
  // Moves a block of `extent` elements of any dtype. No element is written twice.
  virtual void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
                    const Shape& extent) = 0;

  // Gives [batch, m, n]. Either operand's batch may be 1, to be used for all of the other's.
  virtual Tensor matmul(const Product& product, const KernelChoice& kernel) = 0;
  virtual Tensor convolve(const Convolution& convolution, const KernelChoice& kernel) = 0;
  // [outer, n, inner] to [outer, inner], by Add, Min or Max. An empty sum is +0; an empty Min or Max
  // is Inf or -Inf, or the integer type's limit.
  virtual Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) = 0;
  // Along the rows of a float [rows, n].
  virtual Tensor softmax(const Tensor& tensor, bool logarithm) = 0;
  // [outer, n, inner] to int64 [outer, count, inner]: where the largest or smallest elements are, best
  // first. NaN is above every number, and of equal elements the earlier comes first.
  virtual Tensor top(const Tensor& tensor, int64_t count, bool largest) = 0;

  // Any dtype's [outer, n, inner] and int64 [m] to [outer, m, inner].
  virtual Tensor gather(const Tensor& tensor, const Tensor& rows) = 0;
  // Combines each row of updates into a copy of the base. Replace takes any dtype, and its reference
  // kernel keeps the last update of a row. The 16-bit types are taken too: the reference kernel rounds
  // once, the native one after each update, as atomics do.
  virtual Tensor scatter(const Scatter& scatter, const KernelChoice& kernel) = 0;

  // An element depends only on the key and its position. `dtype` is any float type.
  virtual Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) = 0;
  // int64 values in [low, high).
  virtual Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) = 0;

  virtual Digest digest(const Tensor& tensor) = 0;
  // Without waiting for the device: the result is filled in by the next `finish`.
  virtual std::shared_ptr<const Digest> digest_later(const Tensor& tensor) {
    return std::make_shared<Digest>(digest(tensor));
  }
  virtual void finish() {}

  virtual Profiler* profiler() { return nullptr; }
};

}  // namespace detcheck
