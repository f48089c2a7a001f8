#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/hash.h"
#include "core/events/target.h"

namespace detcheck {

inline Pin pin(const std::string& name) { return {.kind = name, .advice = name}; }

// Writes the events of a made-up program, whose tensors are known by name and hold one number each.
class Script {
 public:
  // `noise` is whatever the op's result depends on besides its operands and argument.
  Op& op(const std::string& node, const std::vector<std::string>& reads, uint64_t noise = 0,
         Origin origin = Origin::Computed, uint64_t argument = 0) {
    Op op{.arguments = argument};
    op.site = intern(
        {.node = node, .op = node, .kernel = node, .origin = origin, .unit = node, .pin = pin("op:" + node)});
    uint64_t value = hash_combine(hash_combine(hash_text(node), noise), argument);
    for (const std::string& name : reads) {
      op.reads.push_back(use(name));
      value = hash_combine(value, values_[name]);
    }
    values_[node] = value;
    op.writes.push_back(use(node));
    return std::get<Op>(events.emplace_back(Event{.step = step_, .what = std::move(op)}).what);
  }
  void data(const std::string& node, uint64_t value) { op(node, {}, value, Origin::Data); }
  uint64_t value(const std::string& name) { return values_[name]; }

  void end_step(const std::string& parameter) {
    events.push_back({.step = step_, .what = Probe{parameter, use(parameter)}});
    events.push_back({.step = step_++, .what = StepEnd()});
  }

  std::vector<Event> events;
  Outcome outcome;

 private:
  TensorUse use(const std::string& name) { return {.storage = hash_text(name), .digest = {values_[name]}}; }

  std::map<std::string, uint64_t> values_;
  int64_t step_ = 0;
};

class ScriptedRun : public Run {
 public:
  explicit ScriptedRun(Script script) : script_(std::move(script)) {}
  const Event* next() override {
    return position_ < script_.events.size() ? &script_.events[position_++] : nullptr;
  }
  Outcome outcome() const override { return script_.outcome; }

 private:
  Script script_;
  size_t position_ = 0;
};

// A live program. Its function gets the number of the run, as the thing that differs between runs.
class ScriptedTarget : public Target {
 public:
  using Program = std::function<void(Script&, const RunSettings&, uint64_t run)>;
  explicit ScriptedTarget(Program program) : program_(std::move(program)) {}

  std::unique_ptr<Run> start(const RunSettings& settings) override {
    Script script;
    program_(script, settings, ++runs_);
    std::erase_if(script.events, [&](const Event& event) {
      return event.op() != nullptr && settings.probes != ProbeLevel::Ops;
    });
    for (Event& event : script.events) {
      if (auto* op = std::get_if<Op>(&event.what); op != nullptr && !settings.replay) op->variation.reset();
    }
    return std::make_unique<ScriptedRun>(std::move(script));
  }
  Abilities abilities() const override { return {}; }
  Pins outside_pins() const override { return {pin("hashseed")}; }

 private:
  Program program_;
  uint64_t runs_ = 0;
};

}  // namespace detcheck
