#pragma once

#include <map>

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// The fingerprints of a stream's probes, step by step, so that two runs can be lined up afterwards.
struct History {
  struct Value {
    const std::string* name = nullptr;
    Part part = Part::Parameter;
    uint64_t content = 0;  // Of its part and elements, and in a model its name.
    uint64_t form = 0;     // Of its part and shape.
    uint64_t storage = 0;
    bool is_zero = false;
    std::optional<DType> dtype;
    Found found = Found::AtBoundary;
    bool is_compared = true;

    bool lasts() const { return part == Part::Parameter || part == Part::State; }
  };
  using Values = std::vector<Value>;

  struct Step {
    Values before;  // A model's as the step begins, and a program's as the update does.
    Values after;
    uint64_t generator = 0;
    bool begins_anew = false;  // Its state was just made or loaded.
    bool has_ended = false;
  };

  int64_t first_step = 0;
  std::vector<Step> steps;
  Step tail;  // What follows the last step.

  const Step& at(size_t step) const { return step < steps.size() ? steps[step] : tail; }
};

using Histories = std::map<int, History>;

// Its run needs RunSettings::probes_all_state.
class HistoryWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // By stream, with only the steps that ended. Its names last as long as the watcher.
  const Histories& finish(bool sees_all_values);

 private:
  std::set<std::string> names_;
  Histories streams_;
};

// The values of `own` that `other` lacks. They are matched by role and content, since a program's names may
// differ between runs. A parameter or buffer that has no counterpart at all is of a model that only one run
// keeps, and is left out. What was saved, or found by its variable, is matched by name alone.
History::Values unmatched(const History::Values& own, const History::Values& other);

const History::Value* named(const History::Values& values, const std::string& name);

// A resumed stream beside the uninterrupted one, whose step `offset` is its first.
struct Alignment {
  int stream = 0;
  const History* whole = nullptr;
  const History* resumed = nullptr;
  size_t offset = 0;
  size_t warm_up = 0;  // The resumed stream's steps before it loaded its checkpoint, which count for nothing.

  size_t length() const { return std::min(resumed->steps.size() - warm_up, whole->steps.size() - offset); }
  const History::Step& theirs(size_t step) const { return whole->at(offset + step); }
  const History::Step& ours(size_t step) const { return resumed->at(warm_up + step); }
  bool restarts_at(size_t step) const { return ours(step).begins_anew && !theirs(step).begins_anew; }
  // What the step ends with in one run and not in the other.
  History::Values differing(size_t step) const;
  // `length()` stands for what follows the last step of both.
  std::optional<size_t> first_difference() const;
};

// For a program, whose steps are counted from wherever it starts.
Alignment align(const Histories& whole, int stream, const History& resumed);

}  // namespace detcheck
