// Ops that give the same elements another name or shape, and so share their operand's storage.

#include <fmt/format.h>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

Tensor same(const OpCall& call) { return call[0]; }

Tensor reshape(const OpCall& call) {
  const Tensor& x = call[0];
  const Shape wanted = integers_of(call, 1);
  const auto misfit = [&](std::string_view why) {
    return Misfit(fmt::format("cannot reshape {} to {}: {}", to_string(x.shape()), to_string(wanted), why));
  };
  Shape shape = wanted;
  int64_t* inferred = nullptr;
  int64_t known = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    int64_t& size = shape[axis];
    if (size == 0 && !call.flag("allowzero")) {
      if (axis >= x.rank()) throw misfit("a 0 copies a size that is not there");
      size = x.shape()[axis];
    }
    if (size == -1 && inferred == nullptr) {
      inferred = &size;
    } else if (size < 0) {
      throw misfit("only one size may be negative, and it must be -1");
    } else if (__builtin_mul_overflow(known, size, &known)) {
      throw misfit("it has too many elements");
    }
  }
  if (inferred != nullptr) {
    if (known == 0 || x.size() % known != 0) throw misfit("no whole size fits the -1");
    *inferred = x.size() / known;
  } else if (known != x.size()) {
    throw misfit(fmt::format("they have {} and {} elements", x.size(), known));
  }
  return x.reshaped(shape);
}

Tensor flatten(const OpCall& call) {
  const Tensor& x = call[0];
  const int64_t given = call.integer("axis");
  const int64_t axis = given == x.rank() ? given : checked_axis(given, x.rank());
  return x.reshaped({span_of(x.shape(), 0, axis), span_of(x.shape(), axis, x.rank())});
}

Tensor squeeze(const OpCall& call) {
  const Tensor& x = call[0];
  const std::vector<bool> named = marked_axes(integers_of(call, 1), x.rank());
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    if (named[axis] && size != 1) {
      throw Misfit(fmt::format("cannot squeeze axis {} of shape {}", axis, to_string(x.shape())));
    }
    if (call.given(1) ? !named[axis] : size != 1) shape.push_back(size);
  }
  return x.reshaped(shape);
}

Tensor unsqueeze(const OpCall& call) {
  const Shape axes = integers_of(call, 1);
  Shape shape;
  auto size = call[0].shape().begin();
  for (const bool added : marked_axes(axes, call[0].rank() + std::ssize(axes))) {
    shape.push_back(added ? 1 : *size++);
  }
  return call[0].reshaped(shape);
}

}  // namespace

std::vector<OpDef> reshaping_ops() {
  return {
      {.name = "Identity",
       .inputs = {{"input"}},
       .evaluate = same,
       .gradient = [](const Backward& b, size_t) { return b.gradient; }},
      {.name = "StopGradient", .inputs = {{"input"}}, .evaluate = same},
      {.name = "Reshape",
       .inputs = {{"data"}, {"shape", Role::Size}},
       .attributes = {integer_attribute("allowzero", 0)},
       .evaluate = reshape,
       .gradient = reshape_back},
      {.name = "Flatten",
       .inputs = {{"input"}},
       .attributes = {integer_attribute("axis", 1)},
       .evaluate = flatten,
       .gradient = reshape_back},
      {.name = "Squeeze",
       .inputs = {{"data"}, optional("axes", Role::Size)},
       .evaluate = squeeze,
       .gradient = reshape_back},
      {.name = "Unsqueeze",
       .inputs = {{"data"}, {"axes", Role::Size}},
       .evaluate = unsqueeze,
       .gradient = reshape_back},
      {.name = "ReshapeLike",
       .inputs = {{"data"}, like("like")},
       .evaluate = [](const OpCall& call) { return call[0].reshaped(call[1].shape()); },
       .gradient = reshape_back,
       .internal = true},
  };
}

}  // namespace detcheck
