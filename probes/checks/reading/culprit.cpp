#include "probes/checks/reading/culprit.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"

namespace detcheck {
namespace {

using Kind = Culprit::Kind;

struct Wording {
  std::string_view seen;
  std::string_view cause;
  std::string_view advice;  // Where no pin gives better.
};

// In the order of Culprit::Kind.
constexpr std::array<Wording, 9> kWordings = {{
    {"different results in two runs, on identical inputs",
     "updates to one element are applied in the order that threads arrive, and the order changes the result",
     "use a deterministic kernel for this op"},
    {"different random numbers in two runs", "it draws from a generator that has no fixed seed at this point",
     "give the generator a fixed seed before this draw"},
    {"different values in two runs", "the value comes from outside any op, and is not the same in each run",
     "make what feeds it repeat: seed its generator, and fix the order of its files, sets or workers"},
    {"different contents in two runs", "memory is allocated here and read before it is written",
     "initialise the tensor, or fill all of it before it is read"},
    {"different values from another process in two runs",
     "a process that was not probed sent different values", "check the process that sends it"},
    {"the same tensors with a different number in two runs",
     "a plain number that it is given is not the same in each run",
     "make that number repeat: seed its generator, and keep clocks and ids out of it"},
    {"different operands in two runs, though both runs had computed the same ones",
     "its operands come in an order that changes from run to run, as when results are taken as they arrive",
     "combine them in a fixed order, such as the order of submission"},
    {"an op that only one of two runs made", "the runs took different paths here",
     "make the choice repeat: seed its generator, and keep clocks and hash order out of it"},
    {"operands for which the order of its additions matters",
     "it repeats on this device, but its order is free on a GPU",
     "use a deterministic kernel for this op on a GPU"},
}};

}  // namespace

std::string Culprit::key() const {
  const bool by_pin = (kind == Kind::Result || kind == Kind::Elsewhere) && site->pin;
  return fmt::format("{} {} {}", kind == Kind::Elsewhere, name_of(site->phase),
                     by_pin ? site->pin.id() : site->unit);
}

Finding finding_of(const Culprit& culprit) {
  const Wording& wording = kWordings[static_cast<size_t>(culprit.kind)];
  Finding finding{.site = *culprit.site,
                  .step = culprit.step,
                  .stream = culprit.stream,
                  .evidence = Evidence::Observed,
                  .tensors = culprit.reached,
                  .seen = std::string(wording.seen),
                  .cause = std::string(wording.cause),
                  .fix = {std::string(wording.advice)}};
  if (culprit.variation && culprit.kind == Kind::Result) {
    const bool provoked = culprit.variation->evidence == Evidence::Provoked;
    finding.evidence = culprit.variation->evidence;
    finding.size = culprit.variation->difference;
    finding.seen = fmt::format("{} different results from {} on identical inputs{}",
                               culprit.variation->distinct, counted(culprit.replays + 1, "execution"),
                               provoked ? ", in orders that its kernel may take" : "");
  } else if (culprit.kind == Kind::Result) {
    finding.cause = "its result depends on something besides its inputs, such as the order of threads";
  }
  if (culprit.kind == Kind::Result && culprit.site->is_generated)
    finding.cause = fmt::format("in the generated kernel `{}`, {}", culprit.site->kernel, finding.cause);
  if (culprit.kind == Kind::Elsewhere) {
    finding.severity = Severity::Warning;
    finding.evidence.reset();
  } else if (culprit.reached.empty() && culprit.is_absorbed) {
    finding.severity = Severity::Warning;
    finding.cause += "; on this data the other orders changed no probed tensor, but on other data they may";
  } else if (culprit.reached.empty()) {
    finding.severity = Severity::Note;
    finding.cause += "; it reaches no loss, result, gradient, parameter or state";
  }
  if (culprit.kind != Kind::Result && culprit.kind != Kind::Elsewhere) finding.site.note.clear();
  return finding;
}

Finding advised_finding_of(const Culprit& culprit) {
  Finding finding = finding_of(culprit);
  if (!culprit.site->pin.advice.empty()) finding.fix.advice = culprit.site->pin.advice;
  return finding;
}

}  // namespace detcheck
