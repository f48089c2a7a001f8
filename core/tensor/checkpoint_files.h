#pragma once

#include "core/tensor/checkpoint.h"

// All the files of a checkpoint that is to be compared: those whose tensors could be listed, and the rest.
namespace detcheck {

// A file from `torch.save`, the `.metadata` of `torch.distributed.checkpoint`, or TensorFlow's `.index`.
struct ForeignFile {
  Checkpoint checkpoint;
  std::vector<std::string> data_files;  // Those beside it that hold its tensors.
  std::string failure;                  // Why it could not be read.
};

// Reads many at once, because it starts an interpreter.
using ForeignReader = std::function<std::vector<ForeignFile>(const std::vector<std::filesystem::path>&)>;

// One file, or an index with the files that it lists.
struct TensorFile {
  // Whether its tensors go by their own names, without the file's. Of files in one folder that hold the same
  // name, only one with a higher claim than all the others does.
  enum class Claim : uint8_t { None, PyTorchWeights, Safetensors, WholeCheckpoint };

  Checkpoint checkpoint;
  Claim claim = Claim::None;
};

// One that can only be compared as bytes.
struct OtherFile {
  std::filesystem::path path;
  std::string why_unread;  // Empty unless it may hold tensors.
};

struct CheckpointFiles {
  // Both are by the path within the folder. That of a checkpoint that is no folder is empty.
  std::map<std::filesystem::path, TensorFile> tensor_files;
  std::map<std::filesystem::path, OtherFile> other_files;

  // With their shards joined, and named `NAME`, `SUBFOLDER:NAME` or `PATH:NAME`.
  Checkpoint all_tensors() const;
};

// Whether its name or its first bytes are those of a checkpoint.
bool is_checkpoint(const std::filesystem::path& path);

// The `.index` of the checkpoint that TensorFlow's `checkpoint` file names, if that is in this folder.
std::optional<std::filesystem::path> latest_tensorflow_checkpoint(const std::filesystem::path& folder);

// `path` is a file, a TensorFlow prefix, or a folder, which is read with its subfolders. Throws Error as
// "path: the cause", but not for a file in a folder that may be healthy and only of a form that is not read.
CheckpointFiles open_checkpoint_files(const std::filesystem::path& path, const ForeignReader& read_foreign);

}  // namespace detcheck
