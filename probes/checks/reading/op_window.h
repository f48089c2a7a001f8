#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "core/events/target.h"

namespace detcheck {

// What matching needs of an event. Every hash covers the step and stream.
struct OpRecord {
  enum class Kind : uint8_t { Op, Probe, StepEnd, Release, Other };

  Kind kind = Kind::Other;
  const Site* site = nullptr;
  int stream = 0;
  uint64_t op = 0;
  uint64_t with_reads = 0;      // The op and its operands,
  uint64_t with_arguments = 0;  // and its arguments,
  uint64_t inputs = 0;          // and its generator.
  uint64_t outputs = 0;         // The op and its results; a probe's content; a step's last generator state.
  uint32_t first_use = 0;
  uint32_t reads = 0;
  uint32_t writes = 0;
  uint32_t name = 0;  // Of a probe.
};

struct UseRecord {
  uint64_t storage = 0;
  uint64_t content = 0;
  bool whole = true;
};

// A step's events, or a part of a very long step's.
struct OpWindow {
  int64_t step = 0;
  std::vector<OpRecord> records;
  std::vector<UseRecord> uses;
  std::vector<std::string> names;

  std::span<const UseRecord> reads(const OpRecord& record) const {
    return std::span(uses).subspan(record.first_use, record.reads);
  }
  std::span<const UseRecord> writes(const OpRecord& record) const {
    return std::span(uses).subspan(record.first_use + record.reads, record.writes);
  }
};

// Cuts a run into windows, and keeps those on either side of the current one that share its step.
class WindowReader {
 public:
  WindowReader(Run& run, bool by_node, bool only_boundary)
      : run_(&run), by_node_(by_node), only_boundary_(only_boundary), ahead_(run.next()) {
    advance();
  }

  bool ended() const { return current_.records.empty(); }
  // Whether the run failed in this window, or before it.
  bool is_cut() const { return ahead_ == nullptr && !run_->outcome().failure.empty(); }
  const OpWindow& current() const { return current_; }
  std::array<const OpWindow*, 3> neighbourhood() const { return {&before_, &current_, &after_}; }
  void advance();

 private:
  void fill(OpWindow& window);
  void append(OpWindow& window, const Event& event);

  Run* run_;
  bool by_node_;
  bool only_boundary_;
  const Event* ahead_;
  OpWindow before_;
  OpWindow current_;
  OpWindow after_;
  std::unordered_map<const Site*, uint64_t> op_hashes_;
};

// A set of hashes that is quick to fill and to empty.
class HashIndex {
 public:
  void reset(size_t most);
  void insert(uint64_t hash) { table_[place_of(hash | 1U)] = hash | 1U; }
  bool contains(uint64_t hash) const { return table_[place_of(hash | 1U)] != 0; }

 private:
  size_t place_of(uint64_t entry) const {
    size_t place = (entry >> 1U) & (table_.size() - 1);
    while (table_[place] != 0 && table_[place] != entry) place = (place + 1) & (table_.size() - 1);
    return place;
  }

  std::vector<uint64_t> table_;
};

}  // namespace detcheck
