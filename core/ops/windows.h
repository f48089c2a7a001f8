#pragma once

#include "core/ops/op.h"

// How the windows of a convolution or a pooling lie on their images.
namespace detcheck {

// Along one axis.
struct Sweep {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;  // Padding.
  int64_t after = 0;
  int64_t windows = 0;

  int64_t span() const { return (taps - 1) * dilation + 1; }
  // From the start of the first window to the end of the last.
  int64_t reach() const { return (windows - 1) * stride + span(); }
};

// `auto_pad`, `dilations`, `kernel_shape`, `pads` and `strides`, and then `others`.
std::vector<AttributeDef> window_attributes(bool needs_kernel_shape, const std::vector<AttributeDef>& others);

// A list attribute of `count` numbers from `least` up, which are all `least` if it is left out.
Shape sizes_in(const AttributeReader& attributes, std::string_view name, size_t count, int64_t least);

// As the attributes give them, with no window counted. Throws Misfit.
std::vector<Sweep> given_sweeps(const AttributeReader& attributes, const Shape& window);

// Over images of shape [N, C, ...], with `auto_pad` and `ceil_mode` applied. Throws Misfit.
std::vector<Sweep> sweeps_over(const AttributeReader& attributes, const Shape& images, const Shape& window);

}  // namespace detcheck
