#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/map_loops.h"

namespace detcheck::cpu {

// Elementwise kernels and gathers whose results have one size, held back to run together, a block at a time.
// A result that nobody holds by then never leaves the nearest cache. Each element goes through the same loops
// as it would alone, so no bit changes.
class Chain {
 public:
  explicit Chain(Machine& machine) : machine_(&machine) {}

  // These give tensors whose elements are there after `run`. They run what is held if it has another size.
  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape);
  Tensor gather(const Tensor& tensor, const Tensor& rows);

  bool holds(const Tensor& tensor) const { return link_of(tensor) >= 0; }
  // Of a tensor that it holds. It is filled in by `run`.
  std::shared_ptr<const Digest> digest(const Tensor& tensor);
  // Null unless it holds the tensor, as the result of a gather in this shape.
  const Gathering* gathering_of(const Tensor& tensor) const;

  void run();

 private:
  static constexpr size_t kMostOperands = 3;

  // The result of an earlier link, or else a finished tensor, which may be broadcast.
  struct Source {
    int link = -1;
    Tensor tensor;
  };

  struct Link {
    DType dtype;
    Shape shape;
    std::weak_ptr<std::byte> storage;
    MapLoop loop{};
    std::vector<Source> sources;
    std::optional<Gathering> gathering;
    std::shared_ptr<Digest> digest;
  };

  class Pass;

  int link_of(const Tensor& tensor) const;
  void make_room(int64_t size);
  Tensor add(Link link);

  Machine* machine_;
  int64_t size_ = 0;
  std::vector<Link> links_;
};

}  // namespace detcheck::cpu
