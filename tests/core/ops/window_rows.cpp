// Convolutions and pooling.

#include "tests/core/ops/terms.h"

namespace detcheck {
namespace {

using enum Accuracy;

class Windows {
 public:
  Windows(const Call& c, Shape taps)
      : taps_(std::move(taps)),
        strides_(c.get("strides", Shape(taps_.size(), 1))),
        dilations_(c.get("dilations", Shape(taps_.size(), 1))),
        pads_(c.get("pads", Shape(2 * taps_.size()))) {}

  const Shape& taps() const { return taps_; }

  // How many lie along each axis of these images.
  Shape counted(const Call& c, const Shape& images) {
    const std::string how = c.text("auto_pad", "NOTSET");
    Shape counts;
    for (size_t i = 0; i < taps_.size(); ++i) {
      const int64_t size = images[i + 2];
      if (how.starts_with("SAME")) {
        const int64_t total = std::max<int64_t>(0, (size - 1) / strides_[i] * strides_[i] + span(i) - size);
        pads_[i] = (total + (how == "SAME_LOWER" ? 1 : 0)) / 2;
        after(i) = total - pads_[i];
      }
      const int64_t room = size + pads_[i] + after(i) - span(i);
      int64_t count = room / strides_[i] + 1;
      if (c.integer("ceil_mode", 0) != 0 && room % strides_[i] != 0 && count * strides_[i] < size + pads_[i])
        ++count;
      counts.push_back(count);
    }
    return counts;
  }

  // The sizes that so many windows cover, without the padding.
  Shape covered(const Call& c, const Shape& features) {
    Shape sizes = c.get("output_padding", Shape(taps_.size()));
    for (size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] += (features[i + 2] - 1) * strides_[i] + span(i) - pads_[i] - after(i);
    }
    return sizes;
  }

  // Where a tap of the window at [image, channel, ...] falls.
  Shape under(Shape at, const Shape& tap) const {
    for (size_t i = 0; i < tap.size(); ++i)
      at[i + 2] = at[i + 2] * strides_[i] + tap[i] * dilations_[i] - pads_[i];
    return at;
  }

  bool is_inside(const Shape& at, const Shape& images, bool with_padding = false) const {
    for (size_t i = 0; i < taps_.size(); ++i) {
      if (with_padding ? at[i + 2] >= images[i + 2] + pads_[taps_.size() + i]
                       : at[i + 2] < 0 || at[i + 2] >= images[i + 2])
        return false;
    }
    return true;
  }

 private:
  int64_t span(size_t i) const { return (taps_[i] - 1) * dilations_[i] + 1; }
  int64_t& after(size_t i) { return pads_[taps_.size() + i]; }

  Shape taps_;
  Shape strides_;
  Shape dilations_;
  Shape pads_;
};

// Calls `visit` with the coordinates in the features, the weights and the images of each product.
void for_each_product(const Call& c, const Windows& windows, const Shape& features,
                      const std::function<void(const Shape&, const Shape&, const Shape&)>& visit) {
  const Shape& weights = c[1].shape;
  for_each_index(features, [&](const Shape& at) {
    const int64_t group = at[1] / (weights[0] / c.integer("group", 1));
    for_each_index(part_of(weights, 1, c[1].rank()), [&](const Shape& tap) {
      const Shape source =
          windows.under(with(at, 1, group * weights[1] + tap[0]), part_of(tap, 1, std::ssize(tap)));
      visit(at, joined({at[1]}, tap), source);
    });
  });
}

Array biases(const Call& c, const Shape& shape) {
  return generate(shape, [&](const Shape& at) { return c.given(2) ? c[2].values[at[1]] : 0; });
}

Results convolution(const Call& c) {
  Windows windows(c, part_of(c[1].shape, 2, c[1].rank()));
  Array y = biases(c, joined({c[0].shape[0], c[1].shape[0]}, windows.counted(c, c[0].shape)));
  for_each_product(c, windows, y.shape, [&](const Shape& at, const Shape& weight, const Shape& source) {
    y[at] += c[1][weight] * (windows.is_inside(source, c[0].shape) ? c[0][source] : 0);
  });
  return {y};
}

Results transposed_convolution(const Call& c) {
  Windows windows(c, part_of(c[1].shape, 2, c[1].rank()));
  Array y = biases(
      c, joined({c[0].shape[0], c[1].shape[1] * c.integer("group", 1)}, windows.covered(c, c[0].shape)));
  for_each_product(c, windows, c[0].shape, [&](const Shape& at, const Shape& weight, const Shape& target) {
    if (windows.is_inside(target, y.shape)) y[target] += c[1][weight] * c[0][at];
  });
  return {y};
}

Results average_pool(const Call& c) {
  Windows windows(c, c.get("kernel_shape", Shape{}));
  const Shape& images = c[0].shape;
  return {generate(joined(part_of(images, 0, 2), windows.counted(c, images)), [&](const Shape& at) {
    Terms terms;
    for_each_index(windows.taps(), [&](const Shape& tap) {
      const Shape source = windows.under(at, tap);
      if (!windows.is_inside(source, images, c.integer("count_include_pad", 0) != 0)) return;
      terms.push_back(windows.is_inside(source, images) ? c[0][source] : 0);
    });
    return mean_of(terms);
  })};
}

Results adaptive_average_pool(const Call& c) {
  const Shape& images = c[0].shape;
  const Shape shape = joined(part_of(images, 0, 2), c.get("output_shape", Shape{}));
  return {generate(shape, [&](const Shape& at) {
    Terms terms;
    for_each_index(joined({1, 1}, part_of(images, 2, c[0].rank())), [&](const Shape& pixel) {
      // A window has each pixel that its share of the image touches.
      for (size_t i = 2; i < at.size(); ++i) {
        if ((pixel[i] + 1) * shape[i] <= at[i] * images[i] || pixel[i] * shape[i] >= (at[i] + 1) * images[i])
          return;
      }
      terms.push_back(c[0][with(with(pixel, 0, at[0]), 1, at[1])]);
    });
    return mean_of(terms);
  })};
}

Results max_pool(const Call& c) {
  Windows windows(c, c.get("kernel_shape", Shape{}));
  const Array& x = c[0];
  Array positions{joined(part_of(x.shape, 0, 2), windows.counted(c, x.shape)), {}, DType::Int64};
  const Array peaks = generate(positions.shape, [&](const Shape& at) {
    Shape best;
    for_each_index(windows.taps(), [&](const Shape& tap) {
      const Shape source = windows.under(at, tap);
      if (!windows.is_inside(source, x.shape)) return;
      if (best.empty() || (!std::isnan(x[best]) && !(x[source] <= x[best]))) best = source;
    });
    const bool by_columns = c.integer("storage_order", 0) != 0;
    positions.values.push_back(
        static_cast<double>(by_columns ? x.position({best[0], best[1], 0, 0}) + best[3] * x.shape[2] + best[2]
                                       : x.position(best)));
    return x[best];
  });
  return {peaks, positions};
}

Row global_pool(const std::string& op, Accuracy accuracy, const Reducer& reducer) {
  const auto definition = [=](const Call& c) {
    return Results{reduced(c[0], joined(part_of(c[0].shape, 0, 2), Shape(c[0].rank() - 2, 1)), reducer)};
  };
  return {op,
          accuracy,
          definition,
          {{{any({2, 3, 5})}}, {{any({1, 2, 3, 3})}}, {{any({0, 2, 3})}}, {{any({3, 6, 31, 33})}}}};
}

std::vector<Case> pool_cases(const std::string& variant) {
  return {{{any({2, 2, 7})}, R"("kernel_shape": [3], "strides": [2])"},
          {{any({1, 2, 4, 5})}, R"("kernel_shape": [2, 3], "pads": [1, 0, 1, 2])"},
          {{any({1, 2, 4, 5})},
           R"("kernel_shape": [3, 2], "pads": [1, 1, 1, 0], "strides": [2, 3], "ceil_mode": 1, )" + variant},
          {{any({1, 1, 5, 4})}, R"("kernel_shape": [2, 2], "dilations": [2, 1], "auto_pad": "SAME_LOWER")"},
          {{any({1, 1, 3, 3, 3})}, R"("kernel_shape": [2, 2, 2])"},
          {{any({0, 2, 3})}, R"("kernel_shape": [2])"},
          {{any({2, 3, 31, 33})}, R"("kernel_shape": [3, 3], "strides": [2, 2])"}};
}

}  // namespace

std::vector<Row> window_rows() {
  return {
      {"Conv",
       Absolute,
       convolution,
       {{{any({2, 2, 6}), any({3, 2, 3}), any({3})}},
        {{any({1, 2, 4, 5}), any({2, 2, 2, 3})}, R"("pads": [1, 0, 0, 2], "strides": [2, 3])"},
        {{any({2, 4, 4, 3}), any({4, 2, 2, 1}), any({4})},
         R"("group": 2, "dilations": [2, 1], "kernel_shape": [2, 1])"},
        {{any({1, 2, 3, 4}), any({2, 1, 2, 2})}, R"("group": 2, "auto_pad": "SAME_UPPER")"},
        {{any({1, 1, 6}), any({1, 1, 3})}, R"("auto_pad": "SAME_LOWER", "strides": [2])"},
        {{any({2, 2, 4, 2, 3}), any({2, 1, 2, 2, 2}), any({2})},
         R"("group": 2, "pads": [1, 0, 1, 0, 0, 1], "strides": [2, 1, 2], "dilations": [2, 1, 1])"},
        {{any({1, 2, 3, 2, 2}), any({2, 2, 2, 1, 2})}},
        {{any({0, 2, 3}), any({2, 2, 2}), any({2})}},
        {{any({2, 0, 3}), any({2, 0, 2}), any({2})}},
        {{any({2, 3, 13, 17}), any({4, 3, 3, 3}), any({4})}, R"("pads": [1, 1, 1, 1])"}}},
      {"ConvTranspose",
       Absolute,
       transposed_convolution,
       {{{any({2, 2, 4}), any({2, 3, 2}), any({3})}},
        {{any({1, 2, 2, 3}), any({2, 1, 3, 2})},
         R"("pads": [1, 0, 0, 1], "strides": [2, 3], "output_padding": [1, 2])"},
        {{any({1, 4, 2, 2}), any({4, 1, 2, 2}), any({2})}, R"("group": 2, "dilations": [1, 2])"},
        {{any({1, 2, 2, 2, 2}), any({2, 1, 3, 1, 2})}, R"("strides": [2, 1, 1], "pads": [1, 0, 0, 0, 0, 1])"},
        {{any({0, 2, 3}), any({2, 2, 2})}},
        {{any({2, 3, 13, 17}), any({3, 2, 2, 2})}, R"("strides": [2, 2])"}}},
      {"AveragePool", Absolute, average_pool, pool_cases(R"("count_include_pad": 1)")},
      {"AdaptiveAveragePool",
       Absolute,
       adaptive_average_pool,
       {{{any({2, 2, 7})}, R"("output_shape": [3])"},
        {{any({1, 2, 5, 2})}, R"("output_shape": [3, 5])"},
        {{any({1, 1, 4, 3, 3})}, R"("output_shape": [2, 1, 2])"},
        {{any({0, 2, 3})}, R"("output_shape": [2])"},
        {{any({2, 3, 31, 33})}, R"("output_shape": [7, 5])"}}},
      {"MaxPool", Exact, max_pool, pool_cases(R"("storage_order": 1)")},
      global_pool("GlobalAveragePool", Absolute, mean_of),
      global_pool("GlobalMaxPool", Exact, greatest_of),
  };
}

}  // namespace detcheck
