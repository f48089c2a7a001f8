#pragma once

#include <filesystem>
#include <string>

namespace detcheck {

// The line of a value that is not in the file, because ModelDocument::set put it there.
constexpr int kLineOfSet = 0;

// "model.json:12", or "model.json (--set)".
inline std::string location(const std::filesystem::path& path, int line) {
  return path.string() + (line == kLineOfSet ? " (--set)" : ":" + std::to_string(line));
}

}  // namespace detcheck
