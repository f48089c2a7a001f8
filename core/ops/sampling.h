#pragma once

#include <map>

#include "core/ops/support.h"

// Ops whose results are weighted sums of a few elements each, at places that do not depend on those elements.
// An op gives the table of places; its gradient is a scatter through the same table.
namespace detcheck {

constexpr int64_t kOutside = -1;

// For each place of a result, its taps.
struct Taps {
  int64_t count = 1;
  Shape sources;                // [count, places]; one that is kOutside counts as 0.
  std::vector<double> weights;  // [count, places], or none.

  int64_t places() const { return std::ssize(sources) / count; }
};

struct Samples {
  Shape shape;        // Of the result.
  int64_t first = 0;  // The sources count through the operand's axes [first, last).
  int64_t last = 0;
  Taps taps;
  std::vector<double> divisors;  // [places], or none.
  double blank = 0;              // The result where every tap is outside.
};

// From the taps along single axes. The other axes stay as they are.
Samples along_axes(const Shape& operand, const std::map<int64_t, Taps>& axes);

// [outer, taps, places * inner], before any weight.
Tensor picked(const OpCall& call, const Tensor& x, const Samples& samples);
Tensor sample(const OpCall& call, const Samples& samples);
Tensor sample_gradient(const OpCall& call, const Samples& samples);

// Completes `op`, and adds it and its gradient to `ops`. `SamplesOf(call, shape)` may read every operand
// but the first, whose shape it is given.
template <Samples (*SamplesOf)(const OpCall&, const Shape&), const std::string_view& GradientName>
void add_sampling_op(std::vector<OpDef>& ops, OpDef op) {
  OpDef gradient{.name = GradientName,
                 .inputs = op.inputs,
                 .evaluate =
                     [](const OpCall& call) {
                       return sample_gradient(call, SamplesOf(call, call.operands.back()->shape()));
                     },
                 .widens = true,
                 .freedom = Freedom::Order,
                 .internal = true};
  gradient.inputs.push_back(like("like"));
  op.evaluate = [](const OpCall& call) { return sample(call, SamplesOf(call, call[0].shape())); };
  op.gradient = [](const Backward& b, size_t /*input*/) {
    std::vector<Value> inputs = b.inputs;
    inputs.resize(find_op(GradientName)->inputs.size());
    inputs.front() = b.gradient;
    inputs.back() = b[0];
    return emit(GradientName, inputs, b.attributes());
  };
  op.widens = true;
  ops.push_back(std::move(op));
  ops.push_back(std::move(gradient));
}

}  // namespace detcheck
