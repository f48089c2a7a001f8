#include "probes/checks/reading/reproducers.h"

#include <algorithm>

namespace detcheck {
namespace {

bool is_same_op(const Site& a, const Site& b) {
  return std::tie(a.source, a.kernel, a.node, a.phase) == std::tie(b.source, b.kernel, b.node, b.phase);
}

}  // namespace

ReproducerWatcher::ReproducerWatcher(const CheckOptions& options, const std::vector<Finding>& suspects) {
  for (const Finding& finding : suspects) {
    if (options.writes_reproducers && is_error(finding) && finding.site.origin == Origin::Computed) {
      wanted_.push_back({finding, options.out / id_of(finding)});
    }
  }
}

void ReproducerWatcher::on(const Event& event, Inspector* inspector) {
  const Op* op = event.op();
  if (op == nullptr || inspector == nullptr) return;
  for (Wanted& wanted : wanted_) {
    const Finding& finding = wanted.finding;
    const bool shows_fault = finding.kind == FindingKind::Nondeterministic
                                 ? op->variation.has_value()
                                 : event.step == finding.step && event.stream.number() == finding.stream &&
                                       std::ranges::any_of(op->writes, [](const TensorUse& write) {
                                         return !write.digest.finite();
                                       });
    if (!is_same_op(*op->site, finding.site) || !shows_fault || wanted.program) continue;
    write_beside_others(wanted.folder,
                        [&](const auto& own) { wanted.program = inspector->write_reproducer(own); });
  }
}

void ReproducerWatcher::attach(std::vector<Finding>& findings) const {
  for (Finding& finding : findings) {
    for (const Wanted& wanted : wanted_) {
      if (wanted.program && id_of(finding) == id_of(wanted.finding))
        finding.reproducer = wanted.program->string();
    }
  }
}

void BirthSaver::on(const Event& event, Inspector* inspector) {
  constexpr size_t kMostSaved = 32;
  const Op* op = event.op();
  if (op == nullptr || inspector == nullptr || op->site->origin != Origin::Computed) return;
  const auto have = [](const std::vector<TensorUse>& uses, int64_t Digest::*count) {
    return std::ranges::any_of(uses, [&](const TensorUse& use) { return use.digest.*count > 0; });
  };
  const bool is_mask = op->has_infinite_argument && op->site->phase < Phase::Update;
  const bool is_birth = !have(op->reads, &Digest::nans) &&
                        (have(op->writes, &Digest::nans) || (!is_mask && !have(op->reads, &Digest::infs)));
  if (!is_birth || programs_.size() == kMostSaved || programs_.contains(op->site)) return;
  const std::filesystem::path folder = drafts_.path() / std::to_string(programs_.size());
  programs_[op->site] = inspector->write_reproducer(folder);
}

void BirthSaver::attach(std::vector<Finding>& findings, const std::filesystem::path& out) const {
  for (Finding& finding : findings) {
    const auto saved = std::ranges::find_if(
        programs_, [&](const auto& entry) { return entry.second && is_same_op(*entry.first, finding.site); });
    if (finding.kind != FindingKind::Nonfinite || !is_error(finding) || saved == programs_.end()) continue;
    write_beside_others(out / id_of(finding), [&](const std::filesystem::path& own) {
      using enum std::filesystem::copy_options;
      copy(saved->second->parent_path(), own, overwrite_existing | recursive);
      finding.reproducer = own / saved->second->filename();
    });
  }
}

}  // namespace detcheck
