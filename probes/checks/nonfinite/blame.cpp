#include "probes/checks/nonfinite/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/base/text.h"
#include "probes/checks/nonfinite/advice.h"

namespace detcheck {
namespace {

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
    case Kind::Argument:
      return fmt::format("it is given a plain number that is not finite, and makes {} in {}", value,
                         elements);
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

bool is_harmless_to_log(const Arrival& arrival) {
  const std::vector<const Link*> chain = chain_of(*arrival.link);
  const Link& origin = *chain.front();
  const bool is_passed_through =
      origin.order == arrival.writer.order && origin.kind != Kind::Born && origin.kind != Kind::Argument;
  if (is_only_mask(*arrival.link) || origin.kind == Kind::Allocation || is_passed_through) return true;
  // Such as the norm of gradients that a gate has kept out.
  return origin.site != nullptr && origin.site->phase >= Phase::Backward && was_skipped(origin);
}

bool is_allowed(const Arrival& arrival) {
  if (arrival.link->kind == Kind::NanToInteger) return arrival.link->site->allow_nonfinite;
  if (arrival.part != Part::Result && arrival.part != Part::State) return false;
  const Link& blamed = blamed_link(arrival);
  const auto allows = [](const Link* link) { return link->site != nullptr && link->site->allow_nonfinite; };
  return blamed.kind == Kind::Carry &&
         (allows(&blamed) || std::ranges::any_of(chain_of(*arrival.link), allows));
}

void blame_kernel(Finding& finding, bool fails_only_compiled) {
  finding.approximate = !fails_only_compiled;
  finding.cause = fmt::format("in the generated kernel `{}`, {}", finding.site.kernel, finding.cause);
  if (fails_only_compiled)
    finding.cause = "only the compiled form fails, and the region is finite op by op: " + finding.cause;
  finding.fix.advice =
      fails_only_compiled
          ? "leave these lines uncompiled; `--against compile=off` narrows the compiler's fault to its ops"
          : "check it without compiling, to find the op inside the kernel";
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
  } else if (arrival.found == Found::Logged) {
    finding.seen = fmt::format("{} in a value that is printed or logged at {}", name_of_value(*arrival.link),
                               arrival.tensor);
  } else if (arrival.found == Found::Saved) {
    finding.seen = fmt::format("{} in the saved tensor `{}`", name_of_value(*arrival.link), arrival.tensor);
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
  finding.fix.advice = advice_for(blamed, *arrival.link);
  for (const Link* link : chain_of(*arrival.link)) {
    if (link->site != nullptr)
      finding.chain.push_back({*link->site, link->step, what_happened(*link), link->element, link->values});
    finding.approximate = finding.approximate || !link->tested || link->kind == Kind::Unknown;
  }
  return finding;
}

}  // namespace detcheck
