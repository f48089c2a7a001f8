// Ops that sort elements into groups: bags of embeddings, and the bins of a histogram.

#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// The bag of each index.
Tensor bag_numbers(const OpCall& call) {
  if (call[0].rank() != 2 || call[1].rank() != 1 || call[2].rank() != 1 ||
      (call.given(3) && call[3].shape() != call[1].shape())) {
    throw Misfit(
        "it takes a matrix, a vector of indices, a vector of offsets, and any weights for each index");
  }
  const Shape offsets = integers_of(call, 2);
  Shape bags(call[1].size(), -1);
  for (size_t bag = 0; bag < offsets.size(); ++bag) {
    const int64_t end = bag + 1 < offsets.size() ? offsets[bag + 1] : call[1].size();
    if (offsets[0] != 0 || offsets[bag] > end || end > call[1].size()) {
      throw InvalidValue(fmt::format("the offsets must rise from 0 to at most {}, but that at [{}] does not",
                                     call[1].size(),
                                     offsets[0] != 0 ? 0 : std::min(bag + 1, offsets.size() - 1)));
    }
    std::fill(bags.begin() + offsets[bag], bags.begin() + end, bag);
  }
  return rows_on(call.backend, bags);
}

// For each bag and column of rows [n, width], the flat position of its first maximum. An empty bag's is past
// the end.
Tensor bag_peaks(const OpCall& call) {
  Backend& backend = call.backend;
  const Shape lines = {1, call[0].shape()[0], call[0].shape()[1]};
  const Shape shape = {1, call[2].size(), lines[2]};
  if (shape[1] == 0) return backend.allocate(DType::Int64, {0, lines[2]});
  const auto combined = [&](const Tensor& start, const Tensor& updates, Combine combine) {
    return backend.scatter({expanded(backend, start, shape), updates, call[1], combine},
                           {KernelFamily::Reference});
  };
  const Tensor rows = call[0].reshaped(lines);
  const Tensor peaks = combined(scalar(backend, rows.dtype(), -HUGE_VAL), rows, Combine::Max);
  const Tensor is_peak =
      map(backend, Fn::Or,
          {map(backend, Fn::Equal, {rows, backend.gather(peaks, call[1])}), map(backend, Fn::IsNaN, {rows})});
  const Tensor past_end = rows_on(backend, {rows.size()});
  const Tensor positions =
      map(backend, Fn::Where, {is_peak, counting(backend, rows.size()).reshaped(lines), past_end});
  return combined(past_end, positions, Combine::Min).reshaped({shape[1], shape[2]});
}

std::vector<Value> expand_embedding_bag(const OpUse& use) {
  const Value bags = emit("BagNumbers", use.inputs);
  const Value columns = integers(bags, {1});
  Value rows = emit("Gather", {use[0], use[1]});
  if (use[3]) rows = rows * emit("Unsqueeze", {use[3], columns});
  if (use.text("mode") == "max") {
    const Value peaks = emit("BagPeaks", {rows, bags, use[2]});
    return {emit("Gather", {emit("Pad", {flattened(rows), integers(bags, {0, 1})}), peaks})};
  }
  const Value count = emit("ReduceSum", {emit("BroadcastLike", {scalar_like(bags, 1), use[2]})});
  const Value sums = emit("UnsortedSegmentSum", {rows, bags, count});
  if (use.text("mode") == "sum") return {sums};
  const Value sizes =
      emit("UnsortedSegmentSum", {emit("BroadcastLike", {scalar_like(bags, 1), bags}), bags, count});
  return {sums / cast(emit("Unsqueeze", {emit("Max", {sizes, scalar_like(sizes, 1)}), columns}), sums.dtype)};
}

// The last bin holds the maximum too.
std::vector<Value> expand_histogram(const OpUse& use) {
  const auto bins = static_cast<double>(use.integer("bins"));
  if (bins < 1) throw Misfit("`bins` must be at least 1");
  const Value x = flattened(use[0]);
  const Value scalar_shape = integers(x, {});
  const Value low = emit("Reshape", {use[1], scalar_shape});
  const Value high = emit("Reshape", {use[2], scalar_shape});
  const Value from_low = emit("GreaterOrEqual", {x, low});
  const Value inside = emit("And", {from_low, emit("LessOrEqual", {x, high})});
  const Value stretched = (x - low) * bins;
  const Value places = cast(stretched / (high - low), DType::Int64);
  const Value bin = emit("Min", {places, scalar_like(places, bins - 1)});
  const Value ones = emit("BroadcastLike", {scalar_like(bin, 1), bin});
  return {
      emit("UnsortedSegmentSum", {ones, where(inside, bin, scalar_like(bin, -1)), scalar_like(bin, bins)})};
}

}  // namespace

std::vector<OpDef> bag_ops() {
  return {
      {.name = "EmbeddingBag",
       .inputs = {{"table"}, {"indices", Role::Index}, {"offsets", Role::Index}, optional("weights")},
       .types = Types::Floats,
       .attributes = {choice_attribute("mode", {"mean", "sum", "max"})},
       .expand = expand_embedding_bag,
       .widens = true,
       .framework_note =
           "PyTorch documents that the gradient of EmbeddingBag varies on CUDA in the mode max; use "
           "detcheck.torch.pin()"},
      {.name = "BagNumbers",
       .inputs = {like("table"), like("indices"), {"offsets", Role::Index}, optional("weights", Role::Like)},
       .evaluate = bag_numbers,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "BagPeaks",
       .inputs = {{"rows"}, {"bags", Role::Index}, like("offsets")},
       .evaluate = bag_peaks,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "Histogram",
       .inputs = {{"X"}, {"min"}, {"max"}},
       .types = Types::Floats,
       .attributes = {integer_attribute("bins", 100)},
       .expand = expand_histogram,
       .widens = true},
  };
}

}  // namespace detcheck
