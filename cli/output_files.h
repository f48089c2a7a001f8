#pragma once

#include "cli/arguments.h"

// The files that a command is told to write must cost the user nothing. Each function throws Error.
namespace detcheck {

class ModelDocument;

// Refuses an output that cannot be written, or that would replace an input, a file in a folder that is being
// compared, or any file that is neither empty nor of its own kind.
void require_safe_outputs(const Arguments& arguments);

// Refuses an output that is a file which the model reads.
void refuse_to_replace_data(const Arguments& arguments, const ModelDocument& document);

}  // namespace detcheck
