#include "probes/checks/programs/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace detcheck {
namespace {

constexpr size_t kMostLinks = 64;
constexpr size_t kMostPoints = 2000;

std::string fit_in_words(const Fit& fit, const Deviation& deviation, int ranks) {
  const std::vector<int64_t>& at = fit.places;
  switch (fit.kind) {
    case Explanation::Factor: {
      const auto is_near = [&](double value) { return ranks > 1 && std::abs(fit.amount / value - 1) < 0.01; };
      if (fit.amount == 0) return "it is 0, or missing, where the reference's is not";
      return fmt::format("it is {:.5g} times the reference's{}", fit.amount,
                         is_near(ranks)         ? ", which is the number of ranks"
                         : is_near(1.0 / ranks) ? ", which is one over the number of ranks"
                                                : "");
    }
    case Explanation::Offset:
      return fmt::format("it is the reference's plus {:.6g}", fit.amount);
    case Explanation::Shift:
      return fmt::format("it is the reference's, one place {} along axis {}",
                         fit.amount > 0 ? "later" : "earlier", at.at(0));
    case Explanation::Transposition:
      return fmt::format("it is the reference's with axes {} and {} swapped", at.at(0), at.at(1));
    case Explanation::Positions:
      break;
  }
  if (at.at(1) == at.at(2)) return fmt::format("only position {} of axis {} differs", at[1], at[0]);
  return fmt::format("only {:.0f} of the {} positions of axis {} differ, from {} to {}", fit.amount,
                     deviation.shape.at(at[0]), at[0], at[1], at[2]);
}

std::string subject_of(const Cause& cause) {
  const Deviation& first = cause.first;
  if (first.meeting == Meeting::Loss) return "the loss";
  if (first.meeting == Meeting::Update) return fmt::format("the update of `{}`", first.name);
  return fmt::format("{}`{}`", first.meeting == Meeting::Weight ? "the initial " : "", first.name);
}

std::string seen_in_words(const Cause& cause, const Yardstick& yardstick) {
  const Deviation& first = cause.first;
  if (!cause.factors.empty()) {
    return fmt::format(
        "the parts of one batch have {:.4g} times the weight that the reference gives them",
        fmt::join(std::span(cause.factors).first(std::min<size_t>(cause.factors.size(), 8)), ", "));
  }
  const std::string where = first.shape.empty() ? ""
                                                : fmt::format("; worst at {} of {}", to_string(first.worst),
                                                              to_string(first.shape));
  const std::string subject = subject_of(cause);
  if (!std::isfinite(first.error)) return fmt::format("{} is NaN or Inf on one side only{}", subject, where);
  if (first.size == 0) return fmt::format("{} is 0 only in the reference{}", subject, where);
  if (first.epsilon == 0) return fmt::format("{} has other integers{}", subject, where);
  return fmt::format("{} is off by {:.2g} of its size, where rounding explains {:.2g}{}", subject,
                     first.error / first.size, yardstick.explained(first) / first.size, where);
}

std::string cause_in_words(const Cause& cause, const Yardstick& yardstick, int ranks, bool is_precision) {
  if (!cause.factors.empty()) return "each micro-batch or rank divides its loss by a number of its own";
  const Fit* fit = fitting_explanation(cause.first, yardstick);
  std::string fitting = fit != nullptr ? fit_in_words(*fit, cause.first, ranks) : "";
  const std::string more = fitting.empty() ? "" : "; " + fitting;
  if (cause.phase == Phase::Init)
    return "the weights differ by more than a cast, so the reference's were used" + more;
  if (cause.phase == Phase::Input)
    return "the data differ by more than a cast, so the reference's were used" + more;
  if (is_precision) return "precision is lost inside: rounding each op to its narrow type explains it" + more;
  if (!fitting.empty()) return fitting;
  return "the same inputs give another result, and no factor, shift, transposition or choice of positions "
         "fits";
}

std::string advice_for(const Cause& cause, bool is_precision) {
  if (!cause.factors.empty())
    return "sum each part's loss, and divide by the count of the whole batch, over all micro-batches and "
           "ranks";
  if (is_precision) return "keep these ops, and any table that they read, in float32";
  if (cause.first.step > 0 && cause.first.site->op == "AccumulateGrad")
    return "clear the gradients between steps, as the reference does";
  if (cause.phase == Phase::Init) return "load the same weights on both sides, or give both the same seed";
  if (cause.phase == Phase::Input) return "give both sides the same batches, prepared alike";
  if (cause.phase == Phase::Reduce)
    return "look at how gradients are averaged, scaled and clipped between backward and the update";
  if (cause.phase == Phase::Update) return "compare the optimizers' settings, schedules and formulas";
  return cause.first.ops.empty() ? "look for an op of the reference that is missing here"
                                 : "compare these lines with the reference's";
}

// One link for each line.
std::vector<ChainLink> chain_of(const Deviation& deviation) {
  std::vector<ChainLink> chain;
  std::vector<std::vector<std::string>> ops;
  for (const Site& op : deviation.ops) {
    const auto at = std::ranges::find(chain, op.unit, [](const ChainLink& link) { return link.site.unit; }) -
                    chain.begin();
    if (at == std::ssize(chain)) {
      chain.push_back({op, deviation.step});
      ops.emplace_back();
    }
    if (std::ranges::count(ops[at], op.op) == 0) ops[at].push_back(op.op);
  }
  for (size_t i = 0; i < chain.size(); ++i) chain[i].what = fmt::format("runs {}", fmt::join(ops[i], ", "));
  if (chain.size() > kMostLinks) chain.erase(chain.begin(), chain.end() - kMostLinks);
  return chain;
}

Phase phase_of(Meeting meeting) {
  constexpr std::array kPhases = {Phase::Init,     Phase::Input,    Phase::Forward,
                                  Phase::Forward,  Phase::Backward, Phase::Backward,
                                  Phase::Backward, Phase::Reduce,   Phase::Update};
  return kPhases.at(static_cast<size_t>(meeting));
}

}  // namespace

const Fit* fitting_explanation(const Deviation& deviation, const Yardstick& yardstick) {
  constexpr double kMostLeft = 0.25;
  const double most = std::min(kMostRatio * yardstick.explained(deviation), kMostLeft * deviation.error);
  const auto breadth = [&](const Fit& fit) {
    const bool is_partial = fit.kind == Explanation::Positions;
    return is_partial ? fit.amount / static_cast<double>(deviation.shape.at(fit.places.at(0))) : 0;
  };
  const Fit* best = nullptr;
  for (const Fit& fit : deviation.fits) {
    if (fit.residual <= most && (best == nullptr || breadth(fit) < breadth(*best))) best = &fit;
  }
  return best;
}

Finding finding_of(const Cause& cause, const Yardstick& yardstick, int ranks, bool is_precision) {
  const Deviation& first = cause.first;
  Finding finding{
      .kind = FindingKind::Mismatch, .site = *first.site, .step = first.step, .stream = first.rank};
  Site& site = finding.site;
  site.phase = cause.phase;
  site.note.clear();
  if (cause.phase == Phase::Reduce || cause.phase == Phase::Update) site.module.clear();
  if (!site.module.empty()) site.node = site.module;
  if (first.ops.empty() || cause.phase == Phase::Init) {
    site.op.clear();
    site.node = site.identity = first.name;
  }
  finding.tensors = cause.names;
  finding.seen = seen_in_words(cause, yardstick);
  finding.cause = cause_in_words(cause, yardstick, ranks, is_precision);
  finding.fix.advice = advice_for(cause, is_precision);
  finding.chain = chain_of(first);
  finding.counterpart = {first.reference_name, first.reference_source};
  if (cause.factors.empty() && first.size > 0)
    finding.excess = {first.error / first.size, yardstick.explained(first) / first.size};
  return finding;
}

Agreement agreement_of(const Forced& forced, const Diagnosis& diagnosis, const Yardstick& yardstick) {
  Agreement agreement{.boundaries = forced.values, .paired = forced.paired_values};
  std::map<std::pair<Meeting, std::string>, std::pair<size_t, double>> worst;  // Each one's point and ratio.
  std::vector<double> faults;
  for (const Deviation* one : diagnosis.judged) {
    const double ratio = yardstick.ratio(*one);
    agreement.worst_ratio = std::max(agreement.worst_ratio, ratio);
    if (one->size == 0 || one->epsilon == 0 || one->meeting == Meeting::Weight) continue;
    const Excess excess{one->error / one->size, yardstick.explained(*one) / one->size};
    if (one->meeting != Meeting::Data) faults.push_back(kMostRatio * excess.explained);
    const auto [known, is_new] = worst.try_emplace({one->meeting, one->name}, agreement.points.size(), -1);
    if (is_new) agreement.points.push_back({one->name, phase_of(one->meeting)});
    if (ratio <= known->second.second) continue;
    known->second.second = ratio;
    agreement.points[known->second.first].excess = excess;
  }
  std::ranges::sort(faults);
  if (!faults.empty()) {
    agreement.smallest_fault = faults.front();
    agreement.median_fault = faults[faults.size() / 2];
  }
  // Of too many, each run of neighbours keeps its worst.
  const size_t together = agreement.points.size() / kMostPoints + 1;
  const std::vector<Agreement::Point> all = std::exchange(agreement.points, {});
  for (size_t start = 0; start < all.size(); start += together) {
    agreement.points.push_back(std::ranges::max(
        std::span(all).subspan(start, std::min(together, all.size() - start)), {},
        [](const Agreement::Point& point) { return point.excess.error / point.excess.explained; }));
  }
  return agreement;
}

}  // namespace detcheck
