#include "core/ops/windows.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/math/order.h"
#include "core/ops/support.h"

namespace detcheck {

std::vector<AttributeDef> window_attributes(bool needs_kernel_shape,
                                            const std::vector<AttributeDef>& others) {
  std::vector<AttributeDef> attributes = {
      choice_attribute("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}),
      list_attribute("dilations"),
      {.name = "kernel_shape", .kind = AttributeDef::Kind::List, .required = needs_kernel_shape},
      list_attribute("pads"),
      list_attribute("strides")};
  attributes.insert(attributes.end(), others.begin(), others.end());
  return attributes;
}

Shape sizes_in(const AttributeReader& attributes, std::string_view name, size_t count, int64_t least) {
  constexpr int64_t kMost = 1 << 20;  // So that no product of them and a tensor's size overflows.
  Shape sizes = attributes.has(name) ? attributes.list(name) : Shape(count, least);
  const auto fits = [&](int64_t size) { return size >= least && size <= kMost; };
  if (sizes.size() != count || !std::ranges::all_of(sizes, fits)) {
    throw Misfit(fmt::format("`{}` is {}, but must have length {} and lie from {} to {}", name,
                             to_string(sizes), count, least, kMost));
  }
  return sizes;
}

std::vector<Sweep> given_sweeps(const AttributeReader& attributes, const Shape& window) {
  const size_t rank = window.size();
  const Shape strides = sizes_in(attributes, "strides", rank, 1);
  const Shape dilations = sizes_in(attributes, "dilations", rank, 1);
  const Shape pads = sizes_in(attributes, "pads", 2 * rank, 0);
  if (attributes.text("auto_pad") != "NOTSET" && pads != Shape(2 * rank)) {
    throw Misfit("it has both `auto_pad` and `pads`");
  }
  if (attributes.has("kernel_shape") && sizes_in(attributes, "kernel_shape", rank, 1) != window) {
    throw Misfit(fmt::format("`kernel_shape` is {}, but the weights have windows of {}",
                             to_string(attributes.list("kernel_shape")), to_string(window)));
  }
  std::vector<Sweep> sweeps;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (window[axis] == 0) throw Misfit("its window is empty");
    sweeps.push_back({window[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis]});
  }
  return sweeps;
}

std::vector<Sweep> sweeps_over(const AttributeReader& attributes, const Shape& images, const Shape& window) {
  if (window.empty() || images.size() != window.size() + 2) {
    throw Misfit(
        fmt::format("windows of {} do not fit an input of shape {}, which must be [N,C] and then a "
                    "size for each of their axes",
                    to_string(window), to_string(images)));
  }
  const std::string& auto_pad = attributes.text("auto_pad");
  const bool rounds_up = auto_pad == "NOTSET" && attributes.has("ceil_mode") && attributes.flag("ceil_mode");
  std::vector<Sweep> sweeps = given_sweeps(attributes, window);
  for (size_t axis = 0; axis < sweeps.size(); ++axis) {
    Sweep& sweep = sweeps[axis];
    const int64_t size = images[axis + 2];
    if (auto_pad.starts_with("SAME")) {
      sweep.windows = divide_up(size, sweep.stride);
      const int64_t total = std::max<int64_t>(0, sweep.reach() - size);
      sweep.before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
      sweep.after = total - sweep.before;
      continue;
    }
    const int64_t room =
        size + sweep.before + sweep.after - sweep.span() + (rounds_up ? sweep.stride - 1 : 0);
    if (room < 0) {
      throw Misfit(fmt::format("a window that spans {} does not fit axis {} of shape {} and its padding",
                               sweep.span(), axis + 2, to_string(images)));
    }
    sweep.windows = room / sweep.stride + 1;
    if (rounds_up && (sweep.windows - 1) * sweep.stride >= size + sweep.before) --sweep.windows;
  }
  return sweeps;
}

}  // namespace detcheck
