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
  if (event.is_abandoned_loss()) return;
  OpRecord record{.kind = event.kind,
                  .site = event.site,
                  .stream = event.stream,
                  .first_use = static_cast<uint32_t>(window.uses.size()),
                  .reads = static_cast<uint32_t>(event.reads.size()),
                  .writes = static_cast<uint32_t>(event.writes.size())};
  const uint64_t place = hash_combine(event.step, event.stream);
  if (event.kind == Event::Kind::Op) {
    const auto [op, is_new] = op_hashes_.try_emplace(event.site);
    if (is_new) op->second = hash_text(by_node_ ? event.site->node + event.site->kernel : event.site->kernel);
    record.op = hash_combine(place, op->second);
  }
  record.with_reads = record.op;
  record.outputs = hash_combine(record.op, 1);
  for (const TensorUse& read : event.reads) {
    window.uses.push_back({read.storage, content_of(read)});
    record.with_reads = hash_combine(record.with_reads, window.uses.back().content);
  }
  for (const TensorUse& write : event.writes) {
    window.uses.push_back({write.storage, content_of(write), write.whole});
    record.outputs = hash_combine(record.outputs, window.uses.back().content);
  }
  record.with_arguments = hash_combine(record.with_reads, event.arguments);
  record.inputs = hash_combine(record.with_arguments, event.generator);
  if (event.kind == Event::Kind::Probe) {
    record.outputs = hash_combine(place, content_of_probe(event));
    record.name = static_cast<uint32_t>(window.names.size());
    window.names.push_back(event.text);
  }
  if (event.kind == Event::Kind::StepEnd) {
    record.op = place;
    record.outputs = hash_combine(place, event.generator);
  }
  window.records.push_back(record);
}

void HashIndex::reset(size_t most) { table_.assign(std::bit_ceil(2 * most + 1), 0); }

}  // namespace detcheck
