#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/tensor/checkpoint.h"

namespace detcheck {

// The readers behind read_tensor_file and open_checkpoint. Their errors give the cause alone.

Tensor read_safetensors(const std::filesystem::path& path, const std::string& key);
Tensor read_npy(ByteSource& source);
Tensor read_npz(const std::filesystem::path& path, const std::string& key);
Checkpoint list_safetensors(const std::filesystem::path& path);
Checkpoint list_npz(const std::filesystem::path& path);
// `open` gives a .npy file from its start.
StoredTensor list_npy(const std::function<std::unique_ptr<ByteSource>()>& open);
Tensor read_csv(ByteSource& source, char usual_delimiter, const std::vector<std::string>& columns,
                DType dtype);

// The position of the one name that equals `wanted`. `noun` says what the names are: "tensor", "column".
size_t position_of(const std::string& wanted, const std::vector<std::string>& names, const std::string& noun);

// The same for a tensor's key, which may be empty if there is only one.
size_t position_of_key(const std::string& key, const std::vector<std::string>& keys);

}  // namespace detcheck
