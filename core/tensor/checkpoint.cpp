#include "core/tensor/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/base/json_tree.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartMark = "/part_";

class JoinedSource : public ByteSource {
 public:
  explicit JoinedSource(std::vector<StoredTensor::Part> parts) : parts_(std::move(parts)) {
    for (const StoredTensor::Part& part : parts_) remaining_ += part.bytes;
  }

  uint64_t remaining() const override { return remaining_; }

  void read(void* target, size_t bytes) override {
    for (size_t done = 0; done < bytes;) {
      if (left_in_part_ == 0) {
        source_ = parts_[next_].open();
        left_in_part_ = parts_[next_++].bytes;
      }
      const size_t count = std::min(bytes - done, left_in_part_);
      source_->read(static_cast<char*>(target) + done, count);
      done += count;
      left_in_part_ -= count;
    }
    remaining_ -= bytes;
  }

 private:
  std::vector<StoredTensor::Part> parts_;
  size_t next_ = 0;
  std::unique_ptr<ByteSource> source_;
  uint64_t left_in_part_ = 0;
  uint64_t remaining_ = 0;
};

// The whole's name and the part's number. TensorFlow 1 names a slot's shard "w/part_0/Adam".
std::optional<std::pair<std::string, int64_t>> as_shard(const std::string& name) {
  const size_t mark = name.rfind(kPartMark);
  if (mark == std::string::npos) return std::nullopt;
  const size_t start = mark + kPartMark.size();
  const std::string digits = name.substr(start, name.find('/', start) - start);
  int64_t number = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (number < 0 || std::to_string(number) != digits) return std::nullopt;
  return std::pair{name.substr(0, mark) + name.substr(start + digits.size()), number};
}

StoredTensor joined(const std::map<int64_t, StoredTensor>& shards) {
  StoredTensor whole = shards.begin()->second;
  int64_t expected = 0;
  for (const auto& [number, shard] : shards) {
    if (number != expected++) {
      whole.flaw = fmt::format("part_{} is missing", expected - 1);
      break;
    }
    if (number == 0) continue;
    if (shard.type_name != whole.type_name || shard.shape.empty() || whole.shape.empty() ||
        !std::equal(shard.shape.begin() + 1, shard.shape.end(), whole.shape.begin() + 1, whole.shape.end()) ||
        __builtin_add_overflow(whole.shape[0], shard.shape[0], whole.shape.data())) {
      whole.flaw = fmt::format("part_{} is {} {}, which does not fit part_0", number, shard.type_name,
                               to_string(shard.shape));
      break;
    }
    whole.parts.insert(whole.parts.end(), shard.parts.begin(), shard.parts.end());
  }
  return whole;
}

Error error_in(const fs::path& path, std::string_view cause) {
  return Error{fmt::format("{}: {}", path.string(), cause)};
}

Checkpoint open_safetensors(const fs::path& file) {
  if (format_of(file) != FileFormat::Safetensors) throw Error(file.string() + " is no .safetensors file");
  return open_checkpoint(file);
}

Checkpoint open_folder(const fs::path& path) {
  std::set<fs::path> files;
  std::set<fs::path> indices;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (format_of(entry) == FileFormat::Safetensors) files.insert(entry);
    if (entry.path().string().ends_with(".safetensors.index.json")) indices.insert(entry);
  }
  if (files.empty()) throw Error("the folder holds no .safetensors file");
  if (indices.size() == 1) return open_checkpoint(*indices.begin());
  Checkpoint all;
  for (const fs::path& file : files) all.merge(open_checkpoint(file));
  return all;
}

}  // namespace

Tensor StoredTensor::read() const {
  if (!flaw.empty()) throw Error(flaw);
  if (!type || !type->fits_a_model()) throw Error(fmt::format("its type {} is not supported", type_name));
  JoinedSource source(parts);
  return read_elements(source, *type, shape);
}

StoredTensor::Part part_of_file(const fs::path& path, uint64_t start, uint64_t bytes) {
  const auto open = [file = path.string(), start] {
    auto source = std::make_unique<FileSource>(file);
    source->skip(start);
    return source;
  };
  return {open, bytes};
}

ElementReader::ElementReader(const StoredTensor& tensor)
    : type_(tensor.type.value_or(StoredType{"", "", "", 1, DType::Int32, true})),
      source_(std::make_unique<JoinedSource>(tensor.parts)),
      remaining_(static_cast<int64_t>(source_->remaining() / type_.size)) {
  // A generator's state may use all 64 bits.
  if (type_.size == sizeof(int64_t)) type_.is_unsigned = false;
}

Tensor ElementReader::next(int64_t count) {
  count = std::min(count, remaining_);
  remaining_ -= count;
  return read_elements(*source_, type_, {count});
}

void Checkpoint::add(const std::string& name, StoredTensor tensor) {
  if (!tensors.emplace(name, std::move(tensor)).second)
    throw Error(fmt::format("more than one tensor is named `{}`", name));
}

void Checkpoint::merge(Checkpoint other) {
  tensors.merge(other.tensors);
  if (!other.tensors.empty())
    throw Error(fmt::format("more than one file holds `{}`", other.tensors.begin()->first));
  for (auto& [key, values] : other.metadata) metadata[key].merge(values);
}

void Checkpoint::join_shards(const std::function<bool(const std::string&)>& is_whole) {
  std::map<std::string, std::map<int64_t, StoredTensor>> shards;
  for (auto entry = tensors.begin(); entry != tensors.end();) {
    const auto shard = as_shard(entry->first);
    if (!shard || tensors.contains(shard->first) || (is_whole && is_whole(entry->first))) {
      ++entry;
      continue;
    }
    shards[shard->first][shard->second] = std::move(entry->second);
    entry = tensors.erase(entry);
  }
  for (const auto& [name, parts] : shards) tensors[name] = joined(parts);
}

Checkpoint ShardIndex::open(const std::function<Checkpoint(const fs::path&)>& open_file) const {
  try {
    Checkpoint all;
    for (const fs::path& file : files) all.merge(open_file(file));
    for (const std::string& name : tensors) {
      if (!all.tensors.contains(name))
        throw Error(fmt::format("it lists `{}`, which none of its files holds", name));
    }
    return all;
  } catch (const Error& error) {
    throw error_in(path, error.what());
  }
}

ShardIndex read_shard_index(const fs::path& path) {
  try {
    FileSource file(path);
    const JsonTree tree = parse_json(file.read_text(file.remaining(), "the index"));
    const JsonTree* found = tree.find("weight_map");
    const auto* weights = found != nullptr ? found->as<JsonTree::Object>() : nullptr;
    if (weights == nullptr) throw Error("it has no `weight_map`, so it is no index of a checkpoint");
    ShardIndex index{path};
    for (const auto& [name, place] : *weights) {
      const auto* text = place.as<std::string>();
      if (text == nullptr) throw Error(fmt::format("`weight_map` gives no file for `{}`", name));
      index.files.insert(path.parent_path() / *text);
      index.tensors.push_back(name);
    }
    for (const fs::path& shard : index.files) {
      if (!fs::is_regular_file(shard)) throw error_in(shard, "there is no such file");
    }
    return index;
  } catch (const Error& error) {
    throw error_in(path, error.what());
  }
}

Checkpoint open_checkpoint(const fs::path& path) {
  if (path.extension() == ".json" && !fs::is_directory(path))
    return read_shard_index(path).open(open_safetensors);
  try {
    if (fs::is_directory(path)) return open_folder(path);
    if (format_of(path) == FileFormat::Npy)
      return {{{"", list_npy([path] { return std::make_unique<FileSource>(path); })}}};
    return format_of(path) == FileFormat::Npz ? list_npz(path) : list_safetensors(path);
  } catch (const Error& error) {
    throw error_in(path, error.what());
  }
}

std::map<std::string, Tensor> split_into_shards(const std::map<std::string, Tensor>& tensors,
                                                int64_t shards) {
  std::map<std::string, Tensor> split;
  for (const auto& [name, tensor] : tensors) {
    const int64_t rows = tensor.rank() > 0 ? tensor.shape()[0] : 0;
    const int64_t count = std::min(shards, rows);
    if (count < 2) split[name] = tensor;
    const std::byte* next = tensor.bytes();
    for (int64_t number = 0; count > 1 && number < count; ++number) {
      Shape shape = tensor.shape();
      shape[0] = rows / count + (number < rows % count ? 1 : 0);
      const Tensor part = Tensor::uninitialized(tensor.dtype(), shape);
      std::copy_n(std::exchange(next, next + part.byte_size()), part.byte_size(), part.bytes());
      split[fmt::format("{}{}{}", name, kPartMark, number)] = part;
    }
  }
  return split;
}

}  // namespace detcheck
