// Connectionist temporal classification (Graves et al., 2006), in logarithms and in float64. A sample's
// states are its labels, with a blank before, between and after them.

#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// States that are never reached stand before the first, so that every state has two before it.
constexpr int64_t kMargin = 2;

class Lattice {
 public:
  // From operands 0 to 3.
  explicit Lattice(const OpCall& call)
      : backend_(call.backend),
        blank_(call.integer("blank")),
        targets_(integers_of(call, 1)),
        frames_(integers_of(call, 2)),
        labels_(integers_of(call, 3)),
        never_(scalar(backend_, DType::Float64, -HUGE_VAL)) {
    const Shape& scores = call[0].shape();
    if (scores.size() != 3 || call[1].rank() != 2 || call[1].shape()[0] != scores[1] ||
        call[2].shape() != Shape{scores[1]} || call[3].shape() != Shape{scores[1]}) {
      throw Misfit("it takes log-probabilities [T,N,C], targets [N,S], and both their lengths [N]");
    }
    shape_ = {scores[0], scores[1], 2 * call[1].shape()[1] + 1};
    classes_ = scores[2];
    if (blank_ < 0 || blank_ >= classes_) {
      throw Misfit(fmt::format("`blank` is {}, but there are {} classes", blank_, classes_));
    }
    check_possible(shape_);
    resolve_indices(frames_, call[2].shape(), 0, shape_[0] + 1);
    resolve_indices(labels_, call[3].shape(), 0, shape_[2] / 2 + 1);
    for (int64_t i = 0; i < std::ssize(targets_); ++i) {
      const bool is_used = i % (shape_[2] / 2) < labels_[i / (shape_[2] / 2)];
      if (is_used && (targets_[i] < 0 || targets_[i] >= classes_)) {
        throw_out_of_range(targets_[i], i, call[1].shape(), 0, classes_);
      }
    }
  }

  // [T, N, states]: the log-probability of each state's class.
  Tensor emissions(const Tensor& scores, bool backwards) const {
    return backend_.cast(picked(scores, score_positions(backwards)), DType::Float64);
  }

  // [T + 1, N, kMargin + states]: of all paths to each state after each frame. Row 0 is before the first.
  Tensor path_sums(const Tensor& emitted, bool backwards) const {
    const int64_t width = kMargin + shape_[2];
    const Shape row = {shape_[1], shape_[2]};
    const Shape shape = {shape_[0] + 1, shape_[1], width};
    Tensor sums = window(backend_, never_, {0, {0, 0, 0}}, shape);
    backend_.copy(scalar(backend_, DType::Float64, 0), {0, {0}}, sums, {kMargin, {width}}, {shape_[1]});
    const Tensor barriers = barriers_of(backwards);
    for (int64_t frame = 0; frame < shape_[0]; ++frame) {
      const int64_t start = frame * shape_[1] * width + kMargin;
      const Tensor earlier = window(backend_, sums, {start, {-1, width, 1}}, barriers.shape());
      const Tensor arriving = log_sum(map(backend_, Fn::Add, {earlier, barriers})).reshaped(row);
      const Tensor own = window(backend_, emitted, {frame * arriving.size(), {shape_[2], 1}}, row);
      backend_.copy(map(backend_, Fn::Add, {arriving, own}), {0, {shape_[2], 1}}, sums,
                    {start + shape_[1] * width, {width, 1}}, row);
    }
    return sums;
  }

  // [N], from the forward path sums. A path ends in the last label, or in the blank after it.
  Tensor log_likelihoods(const Tensor& sums) const {
    Shape ends;
    for (const int64_t back : {1, 2}) {
      for (int64_t n = 0; n < shape_[1]; ++n)
        ends.push_back(sum_position(frames_[n] - 1, n, states_of(n) - back));
    }
    const Tensor flat = sums.reshaped({1, sums.size(), 1});
    return log_sum(backend_.gather(flat, rows_on(backend_, ends)).reshaped({2, shape_[1]}))
        .reshaped({shape_[1]});
  }

  // Path sums as [T, N, states], in the order of the forward pass.
  Tensor aligned(const Tensor& sums, bool backwards) const {
    return picked(
        sums, positions(backwards, [&](int64_t t, int64_t n, int64_t s) { return sum_position(t, n, s); }));
  }

  // Adds the terms of [T, N, states] by class.
  Tensor by_class(const Tensor& terms, const KernelChoice& kernel) const {
    const Shape scores = {shape_[0], shape_[1], classes_};
    Shape rows = score_positions(false);
    std::ranges::replace(rows, -1, element_count(scores));
    const Scatter scatter{Tensor(terms.dtype(), {1, element_count(scores) + 1, 1}, nullptr),
                          terms.reshaped({1, terms.size(), 1}), rows_on(backend_, rows)};
    return window(backend_, backend_.scatter(scatter, kernel), {0, strides_of(scores)}, scores);
  }

 private:
  int64_t states_of(int64_t n) const { return 2 * labels_[n] + 1; }
  int64_t class_of(int64_t n, int64_t s) const {
    return s % 2 == 0 ? blank_ : targets_[n * (shape_[2] / 2) + s / 2];
  }
  int64_t sum_position(int64_t t, int64_t n, int64_t s) const {
    return ((t + 1) * shape_[1] + n) * (kMargin + shape_[2]) + kMargin + s;
  }

  // For [T, N, states], with -1 beyond a sample's lengths. Backwards, each sample is turned round in both.
  template <class Position>
  Shape positions(bool backwards, const Position& position_of) const {
    Shape all(element_count(shape_), -1);
    for (int64_t n = 0; n < shape_[1]; ++n) {
      for (int64_t t = 0; t < frames_[n]; ++t) {
        for (int64_t s = 0; s < states_of(n); ++s) {
          all[(t * shape_[1] + n) * shape_[2] + s] =
              backwards ? position_of(frames_[n] - 1 - t, n, states_of(n) - 1 - s) : position_of(t, n, s);
        }
      }
    }
    return all;
  }

  Shape score_positions(bool backwards) const {
    return positions(backwards, [&](int64_t t, int64_t n, int64_t s) {
      return (t * shape_[1] + n) * classes_ + class_of(n, s);
    });
  }

  Tensor picked(const Tensor& x, const Shape& places) const {
    const Tensor rows = rows_on(backend_, places).reshaped({std::ssize(places)});
    const Tensor zero = rows_on(backend_, {0});
    const Tensor values = backend_.gather(x.reshaped({1, x.size(), 1}), map(backend_, Fn::Max, {rows, zero}));
    const Tensor is_beyond = map(backend_, Fn::Less, {rows, zero});
    return map(backend_, Fn::Where,
               {is_beyond, scalar(backend_, x.dtype(), -HUGE_VAL), values.reshaped(rows.shape())})
        .reshaped(shape_);
  }

  // [3, N, states]: 0 where a path may come from 0, 1 or 2 states before. It may skip only a blank between
  // two different labels.
  Tensor barriers_of(bool backwards) const {
    const int64_t plane = shape_[1] * shape_[2];
    std::vector<double> barriers(2 * plane, 0);
    barriers.resize(3 * plane, -HUGE_VAL);
    for (int64_t n = 0; n < shape_[1]; ++n) {
      for (int64_t s = 3; s < states_of(n); s += 2) {
        const int64_t later = backwards ? states_of(n) + 1 - s : s;
        if (class_of(n, later) != class_of(n, later - 2)) barriers[2 * plane + n * shape_[2] + s] = 0;
      }
    }
    return backend_.from_host(Tensor::from_doubles(DType::Float64, {3, shape_[1], shape_[2]}, barriers));
  }

  // Over the first axis.
  Tensor log_sum(const Tensor& logarithms) const {
    const Shape& shape = logarithms.shape();
    const Tensor terms = logarithms.reshaped({1, shape[0], span_of(shape, 1, logarithms.rank())});
    const Tensor peak = backend_.reduce(Combine::Max, terms, {});
    const Tensor shift = map(backend_, Fn::Where,
                             {map(backend_, Fn::IsInf, {peak}), scalar(backend_, DType::Float64, 0), peak});
    const Tensor sum =
        backend_.reduce(Combine::Add, map(backend_, Fn::Exp, {map(backend_, Fn::Sub, {terms, shift})}), {});
    return map(backend_, Fn::Add, {map(backend_, Fn::Log, {sum}), shift});
  }

  Backend& backend_;
  int64_t blank_;
  int64_t classes_ = 0;
  Shape shape_;  // [T, N, states]
  Shape targets_;
  Shape frames_;
  Shape labels_;
  Tensor never_;
};

Tensor forward_sums(const OpCall& call) {
  const Lattice lattice(call);
  return lattice.path_sums(lattice.emissions(call[0], false), false);
}

// The ops below take the forward sums as operand 4.
Tensor losses(const OpCall& call) {
  Backend& backend = call.backend;
  Tensor result =
      backend.cast(map(backend, Fn::Neg, {Lattice(call).log_likelihoods(call[4])}), call[0].dtype());
  if (!call.flag("zero_infinity")) return result;
  return map(backend, Fn::Where,
             {map(backend, Fn::IsInf, {result}), scalar(backend, result.dtype(), 0), result});
}

Tensor alphas(const OpCall& call) {
  const Tensor sums = call.backend.cast(Lattice(call).aligned(call[4], false), call[0].dtype());
  return transposed(call.backend, sums, {1, 0, 2});
}

// A score's slope is the share of all paths that pass through it.
Tensor loss_gradient(const OpCall& call) {
  Backend& backend = call.backend;
  const Lattice lattice(call);
  const Shape samples = {call[0].shape()[1], 1};
  const Tensor zero = scalar(backend, DType::Float64, 0);
  const Tensor emitted = lattice.emissions(call[0], false);
  const Tensor betas = lattice.aligned(lattice.path_sums(lattice.emissions(call[0], true), true), true);
  const Tensor total = lattice.log_likelihoods(call[4]).reshaped(samples);
  const Tensor through = map(backend, Fn::Add, {lattice.aligned(call[4], false), betas});
  const Tensor shares =
      map(backend, Fn::Exp, {map(backend, Fn::Sub, {map(backend, Fn::Sub, {through, emitted}), total})});
  Tensor is_dropped = map(backend, Fn::IsInf, {emitted});
  if (call.flag("zero_infinity"))
    is_dropped = map(backend, Fn::Or, {is_dropped, map(backend, Fn::IsInf, {total})});
  const Tensor factors = map(backend, Fn::Neg, {backend.cast(call[5], DType::Float64).reshaped(samples)});
  const Tensor terms = map(backend, Fn::Where, {is_dropped, zero, map(backend, Fn::Mul, {shares, factors})});
  return lattice.by_class(backend.cast(terms, call[0].dtype()), call.kernel);
}

std::vector<Value> expand_ctc(const OpUse& use) {
  std::vector<Value> inputs = use.inputs;
  inputs.push_back(emit("CtcForwardSums", use.inputs, use.attributes()));
  return {emit("CtcLosses", inputs, use.attributes()), emit("CtcAlphas", inputs, use.attributes())};
}

}  // namespace

std::vector<OpDef> ctc_ops() {
  const std::vector<InputDef> inputs = {{"log_probs"},
                                        {"targets", Role::Index},
                                        {"input_lengths", Role::Index},
                                        {"target_lengths", Role::Index}};
  std::vector<InputDef> with_sums = inputs;
  with_sums.push_back({"sums", Role::Number});
  std::vector<InputDef> with_gradient = with_sums;
  with_gradient.push_back({"gradient"});
  return {
      {.name = "CTCLoss",
       .inputs = inputs,
       .types = Types::Floats,
       .attributes = {integer_attribute("blank", 0), integer_attribute("zero_infinity", 0)},
       .outputs = 2,
       .expand = expand_ctc,
       .widens = true,
       .framework_note =
           "PyTorch documents that the gradient of CTCLoss varies on CUDA; use detcheck.torch.pin()"},
      {.name = "CtcForwardSums",
       .inputs = inputs,
       .evaluate = forward_sums,
       .result_type = always<DType::Float64>,
       .internal = true},
      {.name = "CtcLosses",
       .inputs = with_sums,
       .evaluate = losses,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("CtcLossGrad", {b[0], b[1], b[2], b[3], b[4], b.gradient}, b.attributes());
           },
       .internal = true},
      {.name = "CtcAlphas", .inputs = with_sums, .evaluate = alphas, .internal = true},
      {.name = "CtcLossGrad",
       .inputs = with_gradient,
       .evaluate = loss_gradient,
       .freedom = Freedom::Order,
       .internal = true},
  };
}

}  // namespace detcheck
