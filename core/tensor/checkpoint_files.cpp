#include "core/tensor/checkpoint_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iomanip>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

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

// These count even if they begin with text.
constexpr auto kTensorEndings = std::to_array<std::string_view>(
    {".bin", ".ckpt", ".ggml", ".gguf", ".h5", ".hdf5", ".joblib", ".keras", ".msgpack", ".onnx", ".pb",
     ".pickle", ".pkl", ".pt", ".pth", ".tar", ".tflite"});
// Text that may have stray bytes in it, pictures, and what tools keep beside a checkpoint.
constexpr auto kEndingsWithoutTensors = std::to_array<std::string_view>(
    {".csv", ".err", ".log", ".out", ".txt", ".gif", ".jpeg", ".jpg", ".pdf", ".png", ".ds_store", ".pyc",
     ".wandb", "fingerprint.pb", "keras_metadata.pb", "sentencepiece.bpe.model", "spiece.model",
     "tokenizer.model"});

std::string start_of(const fs::path& file) {
  std::string start(8192, '\0');
  std::ifstream stream(file, std::ios::binary);
  start.resize(stream.read(start.data(), std::ssize(start)).gcount());
  return start;
}

// UTF-8, with no control characters but those of a terminal's output. It may end within a character.
bool is_text(std::string_view bytes) {
  constexpr std::string_view kControls = "\b\t\n\f\r\x1b";
  int continuations = 0;
  for (const char byte : bytes) {
    const int ones = std::countl_one(static_cast<uint8_t>(byte));
    if ((ones == 1) != (continuations > 0) || ones > 4) return false;
    if (ones == 0 && byte < ' ' && kControls.find(byte) == std::string_view::npos) return false;
    continuations = ones > 1 ? ones - 1 : continuations - ones;
  }
  return true;
}

// A zip archive whose first member is a pickle, or a pickle of the magic number that PyTorch wrote
// before 1.6.
bool is_torch_save(std::string_view start) {
  constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (start.starts_with("PK\x03\x04")) return start.find("/data.pkl") != std::string_view::npos;
  return start.substr(0, 32).find(kLegacyMagic) != std::string_view::npos;
}

// A LevelDB table, which ends with its magic number.
bool is_tensorflow_index(const fs::path& file) {
  constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
  std::string end(kMagic.size(), '\0');
  std::ifstream(file, std::ios::binary)
      .seekg(-std::ssize(end), std::ios::end)
      .read(end.data(), std::ssize(end));
  return end == kMagic;
}

FileKind kind_of(const fs::path& file) {
  const std::string name = lower_case(file.filename());
  const auto is_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  const std::optional<FileFormat> format = format_of(file);
  if (format == FileFormat::Safetensors) return FileKind::Safetensors;
  if (format == FileFormat::Npy || format == FileFormat::Npz) return FileKind::NumPy;
  if (is_ending(".safetensors.index.json") || is_ending(".bin.index.json")) return FileKind::ShardIndex;
  // Hugging Face's Trainer gives `torch.save` its settings, with each run's own folders among them.
  if (name == "training_args.bin") return FileKind::HoldsNoTensors;
  // It begins as a file from `torch.save`, but is many of them, which `.metadata` lists.
  if (is_ending(".distcp")) return FileKind::MayHoldTensors;
  if (is_ending(".index") && is_tensorflow_index(file)) return FileKind::TensorFlowIndex;
  const std::string start = start_of(file);
  if (is_torch_save(start)) return FileKind::TorchSave;
  if (name == ".metadata" && start.starts_with('\x80')) return FileKind::DistributedMetadata;
  if (std::ranges::any_of(kEndingsWithoutTensors, is_ending) || name.starts_with("events.out.tfevents."))
    return FileKind::HoldsNoTensors;
  const bool could_not_read = start.empty() && !std::ifstream(file);
  return std::ranges::any_of(kTensorEndings, is_ending) || could_not_read || !is_text(start)
             ? FileKind::MayHoldTensors
             : FileKind::HoldsNoTensors;
}

using Claim = TensorFile::Claim;

// It follows links, except those that lead back into a folder that it is in.
void list_files(const fs::path& folder, std::set<fs::path> outer, std::map<fs::path, FileKind>& files) {
  if (!outer.insert(fs::canonical(folder)).second) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename() == ".git" || entry.is_other()) continue;
    if (entry.is_directory()) {
      list_files(entry, outer, files);
    } else {
      files[entry] = kind_of(entry);
    }
  }
}

bool is_foreign(const fs::path& file) {
  const std::optional<FileFormat> format = format_of(file);
  return !format || has_columns(*format);
}

// Opens the files that list tensors, each of which may keep them in further files.
class FileOpener {
 public:
  FileOpener(const std::vector<fs::path>& files, const ForeignReader& read_foreign) {
    std::set<fs::path> all;
    for (const fs::path& file : files) {
      if (file.extension() != ".json") {
        all.insert(file);
        continue;
      }
      for (const fs::path& shard : (indices_[file] = read_shard_index(file)).files) {
        all.insert(shard);
        data_files_.insert(shard.lexically_normal());
      }
    }
    std::vector<fs::path> foreign;
    std::ranges::copy_if(all, std::back_inserter(foreign), is_foreign);
    if (foreign.empty()) return;
    std::vector<ForeignFile> read = read_foreign(foreign);
    for (size_t i = 0; i < foreign.size(); ++i) {
      for (const std::string& name : read[i].data_files)
        data_files_.insert((foreign[i].parent_path() / name).lexically_normal());
      foreign_[foreign[i]] = std::move(read[i]);
    }
  }

  bool belongs_to_another(const fs::path& file) const {
    return data_files_.contains(file.lexically_normal());
  }

  Checkpoint open(const fs::path& file) const {
    const auto index = indices_.find(file);
    if (index == indices_.end()) return open_one(file);
    return index->second.open([&](const fs::path& shard) { return open_one(shard); });
  }

  // The file, or else the shards that it lists.
  std::set<fs::path> shards_of(const fs::path& file) const {
    return indices_.contains(file) ? indices_.at(file).files : std::set{file};
  }

 private:
  Checkpoint open_one(const fs::path& file) const {
    if (!is_foreign(file)) return open_checkpoint(file);
    const ForeignFile& read = foreign_.at(file);
    if (!read.failure.empty()) throw Error(fmt::format("{}: {}", file.string(), read.failure));
    return read.checkpoint;
  }

  std::map<fs::path, ShardIndex> indices_;
  std::map<fs::path, ForeignFile> foreign_;
  std::set<fs::path> data_files_;
};

Claim claim_of(const fs::path& file, FileKind kind) {
  const std::string name = file.filename();
  if (name == "model.safetensors" || name.ends_with(".safetensors.index.json") ||
      kind == FileKind::DistributedMetadata ||
      (kind == FileKind::TensorFlowIndex && file == latest_tensorflow_checkpoint(file.parent_path()))) {
    return Claim::WholeCheckpoint;
  }
  if (kind == FileKind::Safetensors) return Claim::Safetensors;
  return kind == FileKind::ShardIndex || name.ends_with("pytorch_model.bin") ? Claim::PyTorchWeights
                                                                             : Claim::None;
}

CheckpointFiles open_folder(const fs::path& folder, const ForeignReader& read_foreign) {
  std::map<fs::path, FileKind> kinds;
  list_files(folder, {}, kinds);
  std::vector<fs::path> readable;
  for (const auto& [file, kind] : kinds) {
    if (kind != FileKind::MayHoldTensors && kind != FileKind::HoldsNoTensors) readable.push_back(file);
  }
  const FileOpener opener(readable, read_foreign);

  CheckpointFiles files;
  for (const auto& [file, kind] : kinds) {
    if (opener.belongs_to_another(file)) continue;
    const fs::path name = file.lexically_relative(folder);
    if (kind == FileKind::HoldsNoTensors || kind == FileKind::MayHoldTensors) {
      const std::string why = file.string() + ": detcheck cannot read it";
      files.other_files[name] = {file, kind == FileKind::MayHoldTensors ? why : ""};
      continue;
    }
    try {
      files.tensor_files[name] = {opener.open(file), claim_of(file, kind)};
    } catch (const Error& error) {
      // All healthy safetensors files can be read.
      if (kind == FileKind::Safetensors || file.string().ends_with(".safetensors.index.json")) throw;
      files.other_files[name] = {file, error.what()};
      for (const fs::path& shard : opener.shards_of(file))
        files.other_files[shard.lexically_relative(folder)] = {shard, error.what()};
    }
  }
  return files;
}

using TensorFiles = std::map<fs::path, TensorFile>;

// The files whose tensors go by their own names.
std::set<fs::path> unambiguous_files(const TensorFiles& files) {
  std::map<std::pair<fs::path, std::string>, std::vector<Claim>> claims;
  for (const auto& [path, file] : files) {
    for (const auto& [name, tensor] : file.checkpoint.tensors)
      claims[{path.parent_path(), name}].push_back(file.claim);
  }
  std::set<fs::path> unambiguous;
  for (const auto& entry : files) {
    const Claim own = entry.second.claim;
    const auto wins = [&](const auto& tensor) {
      const std::vector<Claim>& all = claims.at({entry.first.parent_path(), tensor.first});
      return std::ranges::count_if(all, [&](Claim claim) { return claim >= own; }) == 1;
    };
    if (own != Claim::None && std::ranges::all_of(entry.second.checkpoint.tensors, wins))
      unambiguous.insert(entry.first);
  }
  return unambiguous;
}

// A .npy file's array has no name of its own, nor has a tensor that `torch.save` was given alone.
std::string full_name(const fs::path& place, const std::string& name) {
  if (place.empty()) return name.empty() ? "tensor" : name;
  return name.empty() ? place.string() : fmt::format("{}:{}", place.string(), name);
}

bool is_tensorflow_prefix(const fs::path& path) { return fs::exists(path.string() + ".index"); }

}  // namespace

Checkpoint CheckpointFiles::all_tensors() const {
  const std::set<fs::path> unambiguous = unambiguous_files(tensor_files);
  std::map<fs::path, Checkpoint> places;
  for (const auto& [path, file] : tensor_files)
    places[unambiguous.contains(path) ? path.parent_path() : path].merge(file.checkpoint);
  Checkpoint all;
  for (auto& [place, checkpoint] : places) {
    checkpoint.join_shards();
    Checkpoint renamed;
    for (auto& [name, tensor] : checkpoint.tensors) renamed.add(full_name(place, name), std::move(tensor));
    for (auto& [key, values] : checkpoint.metadata)
      renamed.metadata[full_name(place, key)] = std::move(values);
    all.merge(std::move(renamed));
  }
  return all;
}

bool is_checkpoint(const fs::path& path) {
  const std::set<fs::path> extensions = {".json", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".index"};
  if (fs::is_directory(path) || extensions.contains(path.extension()) || is_tensorflow_prefix(path))
    return true;
  const FileKind kind = kind_of(path);
  return kind != FileKind::MayHoldTensors && kind != FileKind::HoldsNoTensors;
}

std::optional<fs::path> latest_tensorflow_checkpoint(const fs::path& folder) {
  std::string key;
  std::string prefix;
  std::ifstream(folder / "checkpoint") >> key >> std::quoted(prefix);
  // The path may be absolute, and in a copy of the folder it then leads to the original.
  const fs::path index = folder / (fs::path(prefix).filename().string() + ".index");
  return key == "model_checkpoint_path:" && fs::exists(index) ? std::optional(index) : std::nullopt;
}

CheckpointFiles open_checkpoint_files(const fs::path& path, const ForeignReader& read_foreign) {
  if (fs::is_directory(path)) return open_folder(path, read_foreign);
  const fs::path file = is_tensorflow_prefix(path) ? fs::path(path.string() + ".index") : path;
  CheckpointFiles files;
  files.tensor_files[""] = {FileOpener({file}, read_foreign).open(file)};
  return files;
}

}  // namespace detcheck
