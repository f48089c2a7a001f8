#pragma once

#include "core/engine/executor.h"
#include "core/model/document.h"

namespace detcheck {

// A model file, run by the built-in executor. Throws Error at the first mistake in the model.
std::unique_ptr<Target> make_model_target(ModelDocument document,
                                          std::function<Device(const Side&)> open_device);

}  // namespace detcheck
