#pragma once

#include <filesystem>
#include <string>

namespace detcheck {

// Writes the tensors of a PyTorch or TensorFlow checkpoint as a safetensors file, through an interpreter that
// has that framework. Throws Error, with the end of what it printed, if that fails.
void convert_checkpoint(const std::string& python, const std::filesystem::path& source,
                        const std::filesystem::path& target);

}  // namespace detcheck
