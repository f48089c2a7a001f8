#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/tensor/checkpoint_files.h"

namespace detcheck {

// Lists the tensors of PyTorch and TensorFlow checkpoints, in one run of an interpreter. They can be read for
// as long as `scratch`, an empty folder, is kept. If the interpreter fails, that is each file's failure.
std::vector<ForeignFile> read_foreign_files(const std::string& python,
                                            const std::vector<std::filesystem::path>& files,
                                            const std::filesystem::path& scratch);

}  // namespace detcheck
