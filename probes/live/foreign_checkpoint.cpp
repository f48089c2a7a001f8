#include "probes/live/foreign_checkpoint.h"

#include <fmt/format.h>

#include "core/error.h"
#include "probes/live/python_module.h"

namespace detcheck {

void convert_checkpoint(const std::string& python, const std::filesystem::path& source,
                        const std::filesystem::path& target) {
  const std::string failure = run_python_module(python, "_checkpoints", {source, target});
  if (!failure.empty())
    throw Error(fmt::format("{}: {} could not read it: {}", source.string(), python, failure));
}

}  // namespace detcheck
