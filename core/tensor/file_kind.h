#pragma once

#include <cstdint>
#include <filesystem>

namespace detcheck {

// What a file in a checkpoint's folder is.
enum class FileKind : uint8_t {
  Safetensors,
  NumPy,
  ShardIndex,           // Such as model.safetensors.index.json.
  TorchSave,            // By its first bytes, whatever its name.
  DistributedMetadata,  // Of torch.distributed.checkpoint.
  TensorFlowIndex,
  MayHoldTensors,  // In a format that detcheck does not read, or an unknown one that is not text.
  HoldsNoTensors,
};

FileKind kind_of(const std::filesystem::path& file);

}  // namespace detcheck
