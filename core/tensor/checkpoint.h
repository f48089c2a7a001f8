#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/tensor/stored_type.h"

// Files of named tensors, read without holding them in memory.
namespace detcheck {

// The key in a safetensors file's metadata of the next step to run.
constexpr std::string_view kStepKey = "detcheck.step";

struct StoredTensor {
  // Its bytes, little-endian and row-major; or those of one of its shards.
  struct Part {
    std::function<std::unique_ptr<ByteSource>()> open;
    uint64_t bytes = 0;
  };

  std::string type_name;
  std::optional<StoredType> type;  // Nothing for one whose values detcheck cannot tell.
  Shape shape;
  std::vector<Part> parts;
  std::string flaw;  // Why its shards do not make a whole.

  // Throws Error if it has a flaw or a type that does not fit a model.
  Tensor read() const;
};

StoredTensor::Part part_of_file(const std::filesystem::path& path, uint64_t start, uint64_t bytes);

// Gives a tensor's elements a stretch at a time. Those of an unknown type come as their bytes.
class ElementReader {
 public:
  explicit ElementReader(const StoredTensor& tensor);

  int64_t remaining() const { return remaining_; }
  // At most `count`, as read_elements gives a vector of them.
  Tensor next(int64_t count);

 private:
  StoredType type_;
  std::unique_ptr<ByteSource> source_;
  int64_t remaining_ = 0;
};

struct Checkpoint {
  using Metadata = std::map<std::string, std::set<std::string>>;  // With the value that each file gives.

  std::map<std::string, StoredTensor> tensors;
  std::optional<int64_t> step;  // The next to run, if detcheck saved it.
  Metadata metadata;

  // Both throw Error if a name is taken.
  void add(const std::string& name, StoredTensor tensor);
  void merge(Checkpoint other);

  // Makes one tensor of NAME/part_0, NAME/part_1 and so on, along axis 0. `is_whole` excepts some names.
  void join_shards(const std::function<bool(const std::string&)>& is_whole = {});
};

// A .json file with a `weight_map`, which gives the file of each tensor.
struct ShardIndex {
  std::filesystem::path path;
  std::set<std::filesystem::path> files;
  std::vector<std::string> tensors;

  Checkpoint open(const std::function<Checkpoint(const std::filesystem::path&)>& open_file) const;
};

// Throws Error as "path: the cause", also if one of its files is missing.
ShardIndex read_shard_index(const std::filesystem::path& path);

// A .safetensors, .npz or .npy file, a .json index of safetensors files, or a folder of them. The array of a
// .npy file has an empty name. Throws Error as "path: the cause", and so may the reading of its tensors.
Checkpoint open_checkpoint(const std::filesystem::path& path);

// Splits each tensor on axis 0 into at most `shards` parts.
std::map<std::string, Tensor> split_into_shards(const std::map<std::string, Tensor>& tensors, int64_t shards);

}  // namespace detcheck
