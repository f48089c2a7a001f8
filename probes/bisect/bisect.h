#pragma once

#include "probes/bisect/trial.h"

// The three uses of `detcheck bisect`. Each throws Error on bad input.
namespace detcheck {

// Gives each error a reproducer of the fewest steps, rows and nodes.
Report shrink_model(const ModelDocument& document, const OpenModel& open, const CheckOptions& options);

// The fewest nodes that must have `key` set to `value` for the model to pass.
Report fewest_pins(const ModelDocument& document, const OpenModel& open, const CheckOptions& options,
                   const std::string& key, const std::string& value);

struct Configuration {
  std::unique_ptr<Target> target;
  CheckOptions options;
};

// It is told which keys have their bad value.
using Configure = std::function<Configuration(const std::vector<bool>& is_bad)>;

// The fewest settings that make the target fail.
Report fewest_settings(const std::vector<std::string>& keys, const Configure& configure);

}  // namespace detcheck
