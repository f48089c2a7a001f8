#include "probes/checks/nonfinite/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/base/text.h"

namespace detcheck {
namespace {

using Kind = Link::Kind;

struct Remedy {
  std::string_view op;  // See Site::common_op.
  std::string_view advice;
};

constexpr std::string_view kAllMasked = "leave at least one position unmasked in each row, or zero such rows";
constexpr std::string_view kRoot =
    "add a small number under the root, which is infinitely steep at 0 and has no value below";
constexpr std::string_view kLogarithm = "clamp its argument above 0, or use a fused form such as log-softmax";
constexpr std::string_view kAllIgnored =
    "skip batches in which every label is ignored, since their mean is 0 / 0";
constexpr std::string_view kDivisor = "keep the divisor away from 0";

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
    {"exp", "clamp its argument first; a branch that `where` does not select still has a gradient"},
    {"pow", "keep the base above 0, and the result within the type's range"},
    {"cast", "scale the value down first, or keep a wider type"},
    {"nllloss", kAllIgnored},
    {"ctcloss", "drop samples with fewer frames than their labels need, or pass zero_infinity=True"},
});

template <size_t Size>
std::string look_up(const std::array<Remedy, Size>& remedies, const Link& link, std::string_view otherwise) {
  const auto found = std::ranges::find(remedies, link.site->common_op, &Remedy::op);
  return std::string(found != remedies.end() ? found->advice : otherwise);
}

// What usually mends a blamed link, as one sentence. The op's name picks the words, never the blame.
std::string advice_for(const Link& link) {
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
    case Kind::InfToNan:
      return look_up(kForInfToNan, link, "remove the Inf before this op, or mask with a large finite number");
    case Kind::Born:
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
               "gradients, and "
               "look for outliers in the data";
      }
      if (link.site->phase == Phase::Update) {
        return "check that the optimizer's eps and learning rate fit the parameter's type";
      }
      return look_up(kForBirth, link,
                     "keep its operands within its domain and its result within the type's range");
    case Kind::NanToInteger:
      return "replace the NaN before the cast, as `nan_to_num` does";
    case Kind::Carry:
      break;
  }
  return "replace or discard the value here, before it is used or kept";
}

using Kind = Link::Kind;
using Chain = std::span<const Link* const>;

bool was_skipped(const Link& link) { return link.step_fate && link.step_fate->is_skipped; }

bool is_excused(const Link& link, Chain later, const Arrival& arrival) {
  if (link.is_mask() || link.kind == Kind::Carry) return true;
  if (link.site == nullptr) return false;
  if (link.site->allow_nonfinite) return true;
  // An Inf that was there before the probes may well be a mask.
  if (link.kind == Kind::Unknown && !link.nan) {
    return std::ranges::any_of(later, [](const Link* next) { return next->kind != Kind::Carry; });
  }
  if (link.site->phase != Phase::Backward || !was_skipped(link) || arrival.is_beyond_scaler) return false;
  if (link.step_fate->only_accumulates) return false;
  // A step that accumulates by hand looks skipped too, and excuses nothing that then simply reaches a
  // parameter.
  return arrival.part != Part::Parameter || std::ranges::any_of(later, [](const Link* next) {
           return next->kind != Kind::Carry && next->site->phase != Phase::Backward && was_skipped(*next);
         });
}

std::string_view name_of_value(const Link& link) { return link.nan ? "NaN" : "Inf"; }

std::string in_general(const Link& link) {
  const std::string_view value = name_of_value(link);
  const std::string elements = counted(link.count, "element");
  switch (link.kind) {
    case Kind::Constant:
      return fmt::format("{} is written as a constant", value);
    case Kind::Data:
      return fmt::format("the data holds {} in {}", value, elements);
    case Kind::Allocation:
      return fmt::format("uninitialised memory holds {} in {}", value, elements);
    case Kind::Received:
      return fmt::format("another process sends {} in {}", value, elements);
    case Kind::Unknown:
      return fmt::format("{} is here already; no probed op made it", value);
    case Kind::Born:
      return fmt::format("finite values become {} in {}", value, elements);
    case Kind::InfToNan:
      return fmt::format("Inf becomes NaN in {}", elements);
    case Kind::NanToInteger:
      return fmt::format("NaN is cast to an integer in {}, which gives a number that depends on the machine",
                         elements);
    case Kind::Carry:
      break;
  }
  return fmt::format("the {} is kept for a later step", value);
}

std::string what_happened(const Link& link) {
  std::string what = in_general(link);
  if (link.element && !link.element->empty()) {
    what += fmt::format(", {}at {}", link.count > 1 ? "first " : "", to_string(*link.element));
  }
  return link.values.empty() ? what : fmt::format("{}: {}", what, link.values);
}

std::string_view name_of_sink(Part part) {
  constexpr std::array<std::string_view, 5> kNames = {"the loss", "the result", "the gradient",
                                                      "the parameter", "the state"};
  return kNames[static_cast<size_t>(part)];
}

}  // namespace

const Link& blamed_link(const Arrival& arrival) {
  const std::vector<const Link*> chain = chain_of(*arrival.link);
  for (size_t i = 0; i < chain.size(); ++i) {
    if (!is_excused(*chain[i], Chain(chain).subspan(i + 1), arrival)) return *chain[i];
  }
  // Nothing is wrong with how it was made, so the fault is that it was kept, or let through.
  const auto carry = std::ranges::find(chain, Kind::Carry, &Link::kind);
  if (carry != chain.end() && (*carry)->site->phase != Phase::Init) return **carry;
  return arrival.writer.site != nullptr ? arrival.writer : *chain.back();
}

std::optional<bool> is_cured_by_smaller_scale(const Link& last) {
  const std::vector<const Link*> chain = chain_of(last);
  const Link& origin = *chain.front();
  if (origin.site == nullptr || origin.kind == Kind::Unknown || origin.kind == Kind::Received)
    return std::nullopt;
  if (origin.kind != Kind::Born || origin.site->phase < Phase::Backward) return false;
  if (origin.is_overflow) return origin.is_overflow;
  // Sums, products and casts have no pole, so only overflow can take them out of range.
  constexpr std::array kWithoutPoles = {"cast", "add", "sub", "mul", "sum", "matmul", "conv"};
  return std::ranges::count(kWithoutPoles, origin.site->common_kernel) > 0 ? std::optional(true)
                                                                           : std::nullopt;
}

bool is_allowed(const Arrival& arrival) {
  if (arrival.link->kind == Kind::NanToInteger) return arrival.link->site->allow_nonfinite;
  if (arrival.part != Part::Result && arrival.part != Part::State) return false;
  const Link& blamed = blamed_link(arrival);
  const auto allows = [](const Link* link) { return link->site != nullptr && link->site->allow_nonfinite; };
  return blamed.kind == Kind::Carry &&
         (allows(&blamed) || std::ranges::any_of(chain_of(*arrival.link), allows));
}

Finding finding_of(const Arrival& arrival) {
  const Link& blamed = blamed_link(arrival);
  const bool by_writer = &blamed == &arrival.writer;
  Finding finding{.kind = FindingKind::Nonfinite,
                  .severity = arrival.severity,
                  .step = blamed.step,
                  .stream = blamed.stream,
                  .tensors = {arrival.tensor}};
  finding.seen = fmt::format("{} in {} `{}` at step {}", name_of_value(*arrival.link),
                             name_of_sink(arrival.part), arrival.tensor, arrival.step);
  if (arrival.link->kind == Kind::NanToInteger) {
    finding.seen =
        fmt::format("NaN cast to an integer at step {}, which ", arrival.link->step) +
        (arrival.tensor.empty() ? "reached no probed tensor"
                                : fmt::format("reached {} `{}`", name_of_sink(arrival.part), arrival.tensor));
  } else if (arrival.is_beyond_scaler) {
    finding.seen +=
        arrival.severity == Severity::Error
            ? "; no smaller loss scale would cure it, and no update followed"
            : "; no smaller loss scale would cure it, though the update was skipped and training went on";
  } else if (arrival.severity != Severity::Error) {
    finding.seen += ", which did not reach a parameter";
  }
  if (blamed.site == nullptr) {
    finding.site = {.node = arrival.tensor,
                    .phase = arrival.part == Part::Loss ? Phase::Forward : Phase::Update};
    finding.approximate = true;
    finding.cause = "no probed op made it";
    finding.fix.advice = "probe every op from step 0, as `detcheck run --only nonfinite` does";
    return finding;
  }
  finding.site = *blamed.site;
  finding.site.note.clear();
  finding.cause = by_writer ? fmt::format("it lets through {} that was meant to be masked or dropped",
                                          arrival.link->nan ? "a NaN" : "an Inf")
                            : what_happened(blamed);
  finding.fix.advice = advice_for(blamed);
  for (const Link* link : chain_of(*arrival.link)) {
    if (link->site != nullptr)
      finding.chain.push_back({*link->site, link->step, what_happened(*link), link->element, link->values});
    finding.approximate = finding.approximate || !link->tested || link->kind == Kind::Unknown;
  }
  return finding;
}

}  // namespace detcheck
