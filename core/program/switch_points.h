#pragma once

#include "core/program/program.h"

namespace detcheck {

// Marks where an asynchronous worker may be stopped: before each node that reads or writes a shared tensor. A
// node is atomic, and so is one parameter's update. Throws Error if the model's schedule names another place.
void mark_switch_points(const Model& model, Program& program);

}  // namespace detcheck
