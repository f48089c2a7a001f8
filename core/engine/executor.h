#pragma once

#include <memory>
#include <optional>

#include "core/engine/machine.h"
#include "core/events/target.h"

namespace detcheck {

// A model with its program, which refers to it.
struct LoweredModel {
  explicit LoweredModel(Model source) : model(std::move(source)), program(lower(model)) {}
  LoweredModel(const LoweredModel&) = delete;
  LoweredModel& operator=(const LoweredModel&) = delete;

  const Model model;
  const Program program;
};

// Runs a program as its events are asked for. Of the settings, the sides and pins are already in the
// devices and the model. Probes can be inspected, and so can ops, except where the executor runs ahead.
// `next` throws Error if shapes do not fit or data is missing.
std::unique_ptr<Run> execute(std::shared_ptr<const LoweredModel> lowered, const RunSettings& settings,
                             Device device, std::optional<Device> other_side = std::nullopt);

}  // namespace detcheck
