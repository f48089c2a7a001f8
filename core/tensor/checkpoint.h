#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/tensor/stored_type.h"

// Files of named tensors, read without holding them in memory.
namespace detcheck {

struct StoredTensor {
  // Its bytes, little-endian and row-major; or those of one of its shards.
  struct Part {
    std::function<std::unique_ptr<ByteSource>()> open;
    uint64_t bytes = 0;
  };

  std::string type_name;
  std::optional<StoredType> type;  // Nothing for one that detcheck has no arithmetic for.
  Shape shape;
  std::vector<Part> parts;
  std::string flaw;  // Why its shards do not make a whole.

  // Throws Error if it has a flaw or an unknown type.
  Tensor read() const;
};

// Gives a tensor's elements a stretch at a time. Those of an unknown type come as their bytes.
class ElementReader {
 public:
  explicit ElementReader(const StoredTensor& tensor);

  int64_t remaining() const { return remaining_; }
  // A vector of at most `count`, in host memory.
  Tensor next(int64_t count);

 private:
  StoredType type_;
  std::unique_ptr<ByteSource> source_;
  int64_t remaining_ = 0;
};

struct Checkpoint {
  std::map<std::string, StoredTensor> tensors;
  std::optional<int64_t> step;  // The next to run, if detcheck saved it.

  // Makes one tensor of NAME/part_0, NAME/part_1 and so on, along axis 0. `is_whole` excepts some names.
  void join_shards(const std::function<bool(const std::string&)>& is_whole = {});
};

// A .safetensors or .npz file, a .json index of safetensors files, or a folder of them. Throws Error as
// "path: the cause", and so may the reading of its tensors.
Checkpoint open_checkpoint(const std::filesystem::path& path);

// Splits each tensor on axis 0 into at most `shards` parts.
std::map<std::string, Tensor> split_into_shards(const std::map<std::string, Tensor>& tensors, int64_t shards);

}  // namespace detcheck
