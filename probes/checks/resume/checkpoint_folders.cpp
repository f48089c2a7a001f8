#include "probes/checks/resume/checkpoints.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;
using Change = TensorChange::Kind;

// A file that cannot be read is not known to be the same.
bool have_same_bytes(const fs::path& first, const fs::path& second) {
  constexpr uint64_t kBlock = 1 << 20;
  try {
    FileSource a(first);
    FileSource b(second);
    if (a.remaining() != b.remaining()) return false;
    while (const uint64_t count = std::min(kBlock, a.remaining())) {
      if (a.read_text(count, "a block") != b.read_text(count, "a block")) return false;
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Its `changes` are no tensors, so it has no `tensors`.
Finding mismatch(Severity severity, std::string headline, std::vector<TensorChange> changes,
                 std::string cause, std::string advice) {
  std::string identity = headline;
  for (const TensorChange& change : changes) identity += " " + change.name;
  Finding finding{.kind = FindingKind::Mismatch,
                  .severity = severity,
                  .site = {.node = std::move(headline), .phase = Phase::Init},
                  .cause = std::move(cause),
                  .fix = {std::move(advice)},
                  .changes = std::move(changes)};
  finding.site.identity = std::move(identity);
  return finding;
}

std::string in_words(const std::set<std::string>& values) {
  return values.empty() ? "none" : fmt::format("{:.60}", fmt::format("{}", fmt::join(values, " and ")));
}

void compare_metadata(Checkpoint::Metadata first, Checkpoint::Metadata second, Report& report) {
  for (const auto& [key, values] : second) first.try_emplace(key);
  std::vector<TensorChange> steps;
  std::vector<TensorChange> lone_steps;
  std::vector<TensorChange> others;
  for (const auto& [key, values] : first) {
    const std::set<std::string>& other = second[key];
    if (values == other) continue;
    const bool is_step = key == kStepKey || key.ends_with(fmt::format(":{}", kStepKey));
    const std::string detail = fmt::format("{} against {}", in_words(values), in_words(other));
    if (!values.empty() && !other.empty()) {
      (is_step ? steps : others).push_back({key, Change::Different, detail});
    } else if (is_step) {
      lone_steps.push_back({key, other.empty() ? Change::Missing : Change::Extra, detail});
    }
  }
  if (!steps.empty()) {
    report.findings.push_back(mismatch(Severity::Error, "the checkpoints were saved at different steps",
                                       steps, "a run that starts from one gets other batches and draws",
                                       "save both after the same number of steps"));
  }
  if (!lone_steps.empty()) {
    report.findings.push_back(mismatch(Severity::Warning, "only one checkpoint records its step", lone_steps,
                                       "the other was written or converted by another tool",
                                       "set `start.step` in a model that starts from the other"));
  }
  if (!others.empty()) {
    report.findings.push_back(mismatch(Severity::Note, "the safetensors metadata differs", others,
                                       "the programs that saved them wrote other values there",
                                       "check whether loading depends on these values"));
  }
}

// Returns how many files that may hold tensors are the same on both sides.
int64_t compare_other_files(const CheckpointFiles& first, const CheckpointFiles& second, Report& report) {
  std::map<fs::path, std::array<OtherFile, 2>> pairs;
  for (const auto& [name, file] : first.other_files) pairs[name][0] = file;
  for (const auto& [name, file] : second.other_files) pairs[name][1] = file;
  std::vector<TensorChange> changes;
  std::vector<std::string> skipped;
  int64_t same = 0;
  for (const auto& [name, pair] : pairs) {
    const auto& [a, b] = pair;
    const std::string& why_unread = a.why_unread.empty() ? b.why_unread : a.why_unread;
    if (!a.path.empty() && !b.path.empty() && have_same_bytes(a.path, b.path)) {
      if (why_unread.empty()) continue;
      ++same;
      report.coverage.not_seen.insert(fmt::format(
          "NaN and Inf in `{}`, whose bytes are the same in both ({})", name.string(), why_unread));
    } else if (!why_unread.empty()) {
      skipped.push_back(name);
      report.coverage.not_seen.insert(fmt::format("any tensors in `{}` ({})", name.string(), why_unread));
    } else if (a.path.empty()) {
      changes.push_back({name, Change::Extra, "only in the second"});
    } else if (b.path.empty()) {
      changes.push_back({name, Change::Missing, "only in the first"});
    } else {
      changes.push_back({name, Change::Different, "its bytes differ"});
    }
  }
  if (!changes.empty()) {
    report.findings.push_back(mismatch(
        Severity::Note,
        fmt::format("differences in {} without tensors", counted(std::ssize(changes), "file")), changes,
        "logs and settings often hold times and paths", "compare any that a resumed run would read"));
  }
  if (!skipped.empty()) {
    report.inconclusive =
        fmt::format("`{}`{} may hold tensors, could not be read, and {} not the same on both sides",
                    skipped[0], skipped.size() > 1 ? fmt::format(" and {} more", skipped.size() - 1) : "",
                    skipped.size() > 1 ? "are" : "is");
  }
  return same;
}

// Its tensors may well be on the other side too, so they are not reported as missing there.
void drop_files_unread_in(const CheckpointFiles& other, CheckpointFiles& files) {
  for (const auto& [name, file] : other.other_files) {
    if (!file.why_unread.empty()) files.tensor_files.erase(name);
  }
}

}  // namespace

Report diff_checkpoint_files(CheckpointFiles first, CheckpointFiles second) {
  drop_files_unread_in(second, first);
  drop_files_unread_in(first, second);
  const Checkpoint a = first.all_tensors();
  const Checkpoint b = second.all_tensors();
  Report report = diff_checkpoints(a, b);
  compare_metadata(a.metadata, b.metadata, report);
  const int64_t same_files = compare_other_files(first, second, report);
  if (a.tensors.empty() && b.tensors.empty() && same_files == 0 && report.inconclusive.empty())
    report.inconclusive = "the checkpoints hold no tensor";
  return report;
}

}  // namespace detcheck
