#include "probes/checks/nonfinite/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace detcheck {
namespace {

using Kind = Link::Kind;

struct Remedy {
  std::string_view op;  // See Site::common_op.
  std::string_view advice;
};

constexpr std::string_view kAllMasked = "leave at least one position unmasked in each row, or zero such rows";
constexpr std::string_view kRoot =
    "keep its argument above 0: the root is infinitely steep at 0, and has no value below";
constexpr std::string_view kLogarithm = "clamp its argument above 0, or use a fused form such as log-softmax";
constexpr std::string_view kAllIgnored =
    "skip batches in which every label is ignored, since their mean is 0 / 0";
constexpr std::string_view kDivisor = "keep the divisor away from 0";

constexpr std::string_view kArc = "clamp its argument to strictly between -1 and 1";

constexpr auto kForInfToNan = std::to_array<Remedy>({
    {"softmax", kAllMasked},
    {"logsoftmax", kAllMasked},
    {"softmaxcrossentropyloss", kAllMasked},
    {"mul", "select with `where` instead of multiplying, because 0 times Inf is NaN"},
    {"add", "overwrite the value instead of cancelling it, because Inf minus Inf is NaN"},
    {"sub", "overwrite the value instead of cancelling it, because Inf minus Inf is NaN"},
});

constexpr auto kForBirth = std::to_array<Remedy>({
    {"sqrt", kRoot},
    {"rsqrt", kRoot},
    {"log", kLogarithm},
    {"log2", kLogarithm},
    {"log10", kLogarithm},
    {"div", kDivisor},
    {"reciprocal", kDivisor},
    {"exp", "clamp its argument first, or subtract the largest from all"},
    {"pow", "keep the base above 0, and the result within the type's range"},
    {"cast", "scale the value down first, or keep a wider type"},
    {"acos", kArc},
    {"asin", kArc},
    {"atanh", kArc},
    {"nllloss", kAllIgnored},
    {"ctcloss", "drop samples with fewer frames than their labels need, or pass zero_infinity=True"},
});

template <size_t Size>
std::string look_up(const std::array<Remedy, Size>& remedies, const Link& link, std::string_view otherwise) {
  const auto found = std::ranges::find(remedies, link.site->common_op, &Remedy::op);
  return std::string(found != remedies.end() ? found->advice : otherwise);
}

// For an op with a pole or an edge at 0. Empty for another, and where its operand was not seen.
std::string advice_by_operand(const Link& link) {
  constexpr double kRoundingError = 1e-4;
  const std::string& op = link.site->common_op;
  const bool is_root = op == "sqrt" || op == "rsqrt";
  if (!is_root && op != "log" && op != "log2" && op != "log10" && op != "pow") return "";
  if (link.site->phase == Phase::Backward)
    return is_root ? "add a small number under the root, which is infinitely steep at 0" : "";
  if (!link.operand || *link.operand > 0 || link.overflowed) return "";
  if (*link.operand < -kRoundingError)
    return fmt::format(
        "find why its argument is negative, or map it to positive numbers first: {:.3g} is no rounding error",
        *link.operand);
  if (*link.operand < 0)
    return "clamp its argument to a small positive number, since rounding takes it below 0";
  return is_root ? "add a small number under the root" : "";
}

// For an op that fails in one way forward, and in another backward.
std::string_view advice_by_phase(const Link& link) {
  const std::string& op = link.site->common_op;
  const bool is_backward = link.site->phase == Phase::Backward;
  if ((op == "std" || op == "var") && !is_backward)
    return "skip a batch of one element, which has no spread, or pass correction=0";
  if ((op == "linalgsvd" || op == "linalgeigh" || op == "linalgeig") && is_backward)
    return "keep its values apart, or use only the values: the vectors have no gradient where two are equal";
  return "";
}

bool is_zeroed_in_backward(const Link& last) {
  return std::ranges::any_of(chain_of(last), [](const Link* link) {
    return link->kind == Kind::InfToNan && link->site->phase == Phase::Backward &&
           (link->values.starts_with("0 * ") || link->values.ends_with(" * 0"));
  });
}

}  // namespace

std::string advice_for(const Link& link, const Link& last) {
  switch (link.kind) {
    case Kind::Constant:
      return "use a finite constant, or select it away before anything computes with it";
    case Kind::Data:
      return "drop or fill the missing values where the data is read";
    case Kind::Allocation:
      return "initialise the tensor before it is read";
    case Kind::Received:
      return "check the process that sends it";
    case Kind::Unknown:
      return "look at what wrote this op's operands outside the probes";
    case Kind::Argument:
      return link.site->node.starts_with("optimizer.")
                 ? "mend the schedule or the setting that gives the optimizer this number"
                 : "mend what computes the number that this op is given";
    case Kind::InfToNan:
      return look_up(kForInfToNan, link, "remove the Inf before this op, or mask with a large finite number");
    case Kind::Born:
      if (link.reduces_nothing)
        return "skip the case in which nothing is selected, or give it a value of its own";
      if (link.overflows_float8)
        return "scale the values into the type's range before the cast, and clamp them to it";
      if (link.site->common_kernel == "exp" && is_zeroed_in_backward(last))
        return "clamp its argument first; a branch that `where` does not select still has a gradient";
      if (link.overflowed == DType::Float16 && link.site->phase == Phase::Backward) {
        return "use a dynamic loss scale, which skips such a step, or lower the fixed one";
      }
      if (link.overflowed == DType::Float16 && link.site->phase == Phase::Forward) {
        return "keep this op in float32, use bfloat16, or scale its operands down";
      }
      if (link.site->phase == Phase::Update && link.values == "0 / 0") {
        return "give the optimizer an eps that is above 0 in the parameter's type";
      }
      if (link.overflowed == DType::Float32 || link.overflowed == DType::BFloat16) {
        if (link.site->common_kernel == "exp") return look_up(kForBirth, link, "clamp its argument first");
        return "the values are huge, so the run may be diverging: lower the learning rate, clip the "
               "gradients, and look for outliers in the data";
      }
      if (link.site->phase == Phase::Update) {
        return "check that the optimizer's eps and learning rate fit the parameter's type";
      }
      if (const std::string_view advice = advice_by_phase(link); !advice.empty()) return std::string(advice);
      if (std::string advice = advice_by_operand(link); !advice.empty()) return advice;
      return look_up(kForBirth, link,
                     "keep its operands within its domain and its result within the type's range");
    case Kind::NanToInteger:
      return "replace the NaN before the cast, as `nan_to_num` does";
    case Kind::Carry:
      break;
  }
  return "replace or discard the value here, before it is used or kept";
}

}  // namespace detcheck
