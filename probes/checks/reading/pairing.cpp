#include "probes/checks/reading/pairing.h"

#include <algorithm>
#include <limits>
#include <map>

#include "core/base/hash.h"
#include "probes/checks/reading/op_window.h"
#include "probes/checks/reading/taint.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {
namespace {

using Kind = Culprit::Kind;

constexpr int kUnseenCause = std::numeric_limits<int>::min();

// Garbage and received values differ whenever anything else does, so any other cause displaces them.
bool is_weak(Kind kind) { return kind == Kind::Allocation || kind == Kind::Received; }

// Of an op whose inputs matched.
Kind kind_by_origin(Origin origin) {
  constexpr std::array kKinds = {Kind::Result, Kind::Data,       Kind::Data,
                                 Kind::Draw,   Kind::Allocation, Kind::Received};
  return kKinds[static_cast<size_t>(origin)];
}

// A trace keeps less of a site than a run has, so the two are not one object.
bool is_same_place(const Site& a, const Site& b) {
  return std::tie(a.node, a.phase, a.source, a.stack) == std::tie(b.node, b.phase, b.source, b.stack);
}

struct Half {
  Half(Run& run, const PairingRules& rules) : reader(run, rules.by_node, rules.only_boundary) {}

  WindowReader reader;
  HashIndex index;
  Taint taint;
  int64_t last_step = -1;
  bool has_ops = false;  // Per-op probes have begun.
  int64_t matched = 0;   // A clock that both runs share.
  std::map<std::pair<const Site*, bool>, Taint::Causes> roots;
};

class Matcher {
 public:
  Matcher(Run& first, Run& second, const PairingRules& rules)
      : first_(first, rules), second_(second, rules) {}

  Pairing run(const PairingRules& rules) {
    common_steps_only_ = rules.common_steps_only;
    figures_ = rules.figures;
    while (!first_.reader.ended() || !second_.reader.ended()) {
      if (rules.common_steps_only && (is_beyond(first_, second_) || is_beyond(second_, first_))) break;
      const bool first_due = is_due(first_, second_);
      const bool second_due = is_due(second_, first_);
      index(first_);
      index(second_);
      if (first_due) follow(first_, second_);
      if (second_due) follow(second_, first_);
      if (first_due) first_.reader.advance();
      if (second_due) second_.reader.advance();
    }
    for (Half* half : {&first_, &second_}) {
      while (!half->reader.ended()) half->reader.advance();
    }
    select(rules.sees_all_values);
    return std::move(pairing_);
  }

 private:
  static bool is_due(const Half& half, const Half& other) {
    return !half.reader.ended() &&
           (other.reader.ended() || half.reader.current().step <= other.reader.current().step);
  }

  static bool is_beyond(const Half& half, const Half& other) {
    return other.reader.ended() && half.reader.current().step > other.last_step;
  }

  static void index(Half& half) {
    if (!half.reader.ended()) half.last_step = half.reader.current().step;
    size_t records = 0;
    for (const OpWindow* window : half.reader.neighbourhood()) records += window->records.size();
    half.index.reset(2 * records);
    for (const OpWindow* window : half.reader.neighbourhood()) {
      for (const OpRecord& record : window->records) {
        half.index.insert(record.outputs);
        if (record.kind == OpRecord::Kind::StepEnd) half.index.insert(record.op);
        if (record.kind != OpRecord::Kind::Op) continue;
        half.index.insert(record.inputs);
        if (record.site->phase != Phase::Init) half.has_ops = true;
      }
    }
  }

  void follow(Half& half, const Half& other) {
    const OpWindow& window = half.reader.current();
    const bool other_is_cut = common_steps_only_ && other.reader.is_cut();
    for (const OpRecord& record : window.records) {
      // Nothing is missing from a step that the other run did not live to end.
      if (other_is_cut && !other.index.contains(hash_combine(window.step, record.stream))) continue;
      if (record.kind == OpRecord::Kind::Op) {
        // An op is not missing from a run that was not watching for it.
        if (half.has_ops && !other.has_ops) continue;
        const Taint::Causes causes = causes_of(record, half, other);
        if (figures_ != nullptr) figures_->compare_op(record.site, window.step, causes != nullptr);
        for (const UseRecord& write : window.writes(record))
          half.taint.write(write.storage, write.whole, causes);
      } else if (record.kind == OpRecord::Kind::Release) {
        half.taint.release(window.reads(record)[0].storage);
      } else if (record.kind == OpRecord::Kind::Probe) {
        const bool differs = !other.index.contains(record.outputs);
        if (differs) probe_differs(window, record, half);
        if (figures_ != nullptr) figures_->compare_tensor(window.names[record.name], window.step, differs);
      } else if (record.kind == OpRecord::Kind::StepEnd && !pairing_.generators_part) {
        if (other.index.contains(record.op) && !other.index.contains(record.outputs)) {
          pairing_.generators_part = window.step;
        }
      }
    }
  }

  Taint::Causes causes_of(const OpRecord& record, Half& half, const Half& other) {
    // Whatever it read, a result that the other run also has is no difference.
    if (other.index.contains(record.outputs)) {
      ++half.matched;
      return nullptr;
    }
    const bool same_inputs = other.index.contains(record.inputs);
    Taint::Causes causes;
    for (const UseRecord& read : half.reader.current().reads(record)) {
      if (!same_inputs) causes = Taint::joined(causes, half.taint.of(read.storage));
    }
    if (causes) return causes;

    Taint::Causes& root = half.roots[{record.site, same_inputs}];
    if (!root) {
      const Kind kind = same_inputs ? kind_by_origin(record.site->origin) : classify(record, half, other);
      const int number = static_cast<int>(roots_.size());
      roots_.push_back({{kind, record.site, half.reader.current().step, record.stream}, half.matched});
      root = Taint::only(is_weak(kind) ? ~number : number);
    }
    return root;
  }

  // Why the other run has no op with these inputs, though nothing that it read is known to differ.
  static Kind classify(const OpRecord& record, const Half& half, const Half& other) {
    const Origin origin = record.site->origin;
    if (origin == Origin::Data || origin == Origin::Allocation || origin == Origin::Received) {
      return kind_by_origin(origin);
    }
    bool same_arguments = false;
    bool same_reads = false;
    int64_t at_site = 0;
    std::vector<uint64_t> unknown;
    for (const UseRecord& read : half.reader.current().reads(record)) unknown.push_back(read.content);
    for (const OpWindow* window : other.reader.neighbourhood()) {
      for (const UseRecord& use : window->uses) std::erase(unknown, use.content);
      for (const OpRecord& twin : window->records) {
        if (twin.op != record.op || half.index.contains(twin.outputs)) continue;
        same_arguments = same_arguments || twin.with_arguments == record.with_arguments;
        same_reads = same_reads || twin.with_reads == record.with_reads;
        at_site += is_same_place(*twin.site, *record.site) ? 1 : 0;
      }
    }
    if (same_arguments) return Kind::Draw;
    if (same_reads) return Kind::Arguments;
    for (const OpWindow* window : half.reader.neighbourhood()) {
      for (const OpRecord& own : window->records) {
        if (own.op != record.op || other.index.contains(own.outputs)) continue;
        at_site -= is_same_place(*own.site, *record.site) ? 1 : 0;
      }
    }
    if (at_site != 0) return Kind::ControlFlow;
    return unknown.empty() ? Kind::Operands : Kind::ControlFlow;
  }

  void probe_differs(const OpWindow& window, const OpRecord& record, Half& half) {
    const std::string& name = window.names[record.name];
    if (!pairing_.divergence) pairing_.divergence = {window.step};
    std::vector<std::string>& tensors = pairing_.divergence->tensors;
    if (pairing_.divergence->step == window.step && std::ranges::count(tensors, name) == 0)
      tensors.push_back(name);
    const uint64_t storage = window.reads(record)[0].storage;
    if (const Taint::Causes causes = half.taint.of(storage)) {
      for (const int cause : *causes) {
        if (cause != kUnseenCause) roots_[cause < 0 ? ~cause : cause].culprit.reach(name);
      }
    } else {
      // The ops that read it next must not take the blame.
      half.taint.write(storage, true, Taint::only(kUnseenCause));
      differed_unseen_ = differed_unseen_ || !first_.has_ops || !second_.has_ops;
    }
  }

  void select(bool sees_all_values) {
    // Where one run takes a branch, the op after it has other operands at the same moment.
    std::ranges::stable_sort(roots_, {}, [](const Root& root) {
      const Kind kind = root.culprit.kind;
      return std::tuple(is_weak(kind), root.culprit.step, root.clock, kind == Kind::Operands);
    });
    // Garbage is a cause in its own right if it got through before anything else went wrong.
    const auto weak = std::ranges::find_if(roots_, [](const Root& root) {
      return root.culprit.kind == Kind::Allocation && !root.culprit.reached.empty();
    });
    if (weak != roots_.end()) std::rotate(roots_.begin(), weak, weak + 1);

    bool explained = differed_unseen_;
    std::map<std::string, size_t> by_key;
    for (const Root& root : roots_) {
      const Culprit& culprit = root.culprit;
      const bool reaches = !culprit.reached.empty();
      const bool stands_alone = sees_all_values && (culprit.kind == Kind::Draw || culprit.kind == Kind::Data);
      if (culprit.kind != Kind::Result && !(reaches && (stands_alone || !explained))) continue;
      explained = explained || reaches;
      const auto [entry, is_new] = by_key.emplace(culprit.key(), pairing_.culprits.size());
      if (is_new) pairing_.culprits.push_back(culprit);
      for (const std::string& name : culprit.reached) pairing_.culprits[entry->second].reach(name);
    }
  }

  struct Root {
    Culprit culprit;
    int64_t clock = 0;
  };

  Half first_;
  Half second_;
  std::vector<Root> roots_;
  Pairing pairing_;
  ComparisonWatcher* figures_ = nullptr;
  bool common_steps_only_ = false;
  bool differed_unseen_ = false;  // Before per-op probes began.
};

}  // namespace

std::vector<SuspectInput> suspect_inputs(const Outcome& first, const Outcome& second) {
  std::vector<SuspectInput> inputs;
  for (const OutsideInput& input : first.inputs) {
    const auto other = std::ranges::find(second.inputs, input.lines, &OutsideInput::lines);
    inputs.push_back({input, other != second.inputs.end() && other->value != input.value});
  }
  return inputs;
}

Pairing pair_ops(Run& first, Run& second, const PairingRules& rules) {
  Pairing pairing = Matcher(first, second, rules).run(rules);
  pairing.inputs = suspect_inputs(first.outcome(), second.outcome());
  return pairing;
}

}  // namespace detcheck
