#include "probes/checks/reading/op_window.h"

#include <bit>

#include "core/base/hash.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {
namespace {

// Bounds memory. Within one step, two runs may drift apart by this many events and still be matched.
constexpr size_t kWindowRecords = 1 << 17;

void clear(OpWindow& window) {
  window.records.clear();
  window.uses.clear();
  window.names.clear();
}

}  // namespace

void WindowReader::advance() {
  std::swap(before_, current_);
  std::swap(current_, after_);
  clear(after_);
  if (current_.records.empty()) fill(current_);
  if (before_.step != current_.step) clear(before_);
  if (ahead_ != nullptr && ahead_->step == current_.step) fill(after_);
}

void WindowReader::fill(OpWindow& window) {
  if (ahead_ != nullptr) window.step = ahead_->step;
  for (; ahead_ != nullptr && ahead_->step <= window.step && window.records.size() < kWindowRecords;
       ahead_ = run_->next()) {
    append(window, *ahead_);
  }
}

void WindowReader::append(OpWindow& window, const Event& event) {
  if (event.as<AbandonedLoss>() != nullptr) return;
  if (const auto* probe = event.as<Probe>()) {
    if (!probe->is_compared || (only_boundary_ && probe->found != Found::AtBoundary)) return;
  }
  OpRecord record{.stream = event.stream.number(), .first_use = static_cast<uint32_t>(window.uses.size())};
  const uint64_t place = hash_combine(event.step, record.stream);
  if (const Op* op = event.op()) {
    const auto [known, is_new] = op_hashes_.try_emplace(op->site);
    if (is_new) known->second = hash_text(by_node_ ? op->site->node + op->site->kernel : op->site->kernel);
    record.kind = OpRecord::Kind::Op;
    record.site = op->site;
    record.with_reads = record.op = hash_combine(place, known->second);
    record.outputs = hash_combine(record.op, 1);
    for (const TensorUse& read : op->reads) {
      window.uses.push_back({read.storage, content_of(read)});
      record.with_reads = hash_combine(record.with_reads, window.uses.back().content);
    }
    for (const TensorUse& write : op->writes) {
      window.uses.push_back({write.storage, content_of(write), write.whole});
      record.outputs = hash_combine(record.outputs, window.uses.back().content);
    }
    record.writes = static_cast<uint32_t>(op->writes.size());
    record.with_arguments = hash_combine(record.with_reads, op->arguments);
    record.inputs = hash_combine(record.with_arguments, op->generator);
  } else if (const auto* probe = event.as<Probe>()) {
    record.kind = OpRecord::Kind::Probe;
    window.uses.push_back({probe->tensor.storage, content_of(probe->tensor)});
    record.outputs = hash_combine(place, content_of(*probe, event.stream));
    record.name = static_cast<uint32_t>(window.names.size());
    window.names.push_back(probe->name);
  } else if (const auto* end = event.as<StepEnd>()) {
    record.kind = OpRecord::Kind::StepEnd;
    record.op = place;
    record.outputs = hash_combine(place, end->generator);
  } else if (const auto* release = event.as<Release>()) {
    record.kind = OpRecord::Kind::Release;
    window.uses.push_back({release->storage});
  }
  record.reads = static_cast<uint32_t>(window.uses.size()) - record.first_use - record.writes;
  window.records.push_back(record);
}

void HashIndex::reset(size_t most) { table_.assign(std::bit_ceil(2 * most + 1), 0); }

}  // namespace detcheck
