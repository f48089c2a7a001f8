#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "core/events/target.h"

// A job on several machines leaves a trace for each command, in a folder that they share.
namespace detcheck {

// Whether it is one, or is written with a slash at its end.
bool names_folder(const std::filesystem::path& path);

// Where the trace of these ranks goes, if `path` was asked for. A new name without an extension is a folder
// too, if they are only part of a job.
std::filesystem::path trace_path_for(const std::filesystem::path& path, const Ranks& ranks);

// Sorted, and none if it is no folder.
std::vector<std::filesystem::path> traces_in(const std::filesystem::path& folder);

// One trace, or those of a folder as one run. Throws Error if they are not parts of one job.
std::unique_ptr<Run> open_traces(const std::filesystem::path& path);

}  // namespace detcheck
