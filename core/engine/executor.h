#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/backend/backend.h"
#include "core/engine/machine.h"
#include "core/events/target.h"
#include "core/model/document.h"

namespace detcheck {

// All that a model's run needs to go on from the start of a step. Tensors never change, so taking one copies
// none.
struct Snapshot {
  int64_t step = 0;
  uint64_t entropy = 0;
  std::vector<Tensor> variables;     // In the order of Program::variables.
  std::shared_ptr<Backend> backend;  // Where they lie.
};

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

// A model file, run by the built-in executor. Throws Error at the first mistake in the model.
std::unique_ptr<Target> make_model_target(ModelDocument document,
                                          std::function<Device(const Side&)> open_device);

}  // namespace detcheck
