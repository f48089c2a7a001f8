#include "core/tensor/file_kind.h"

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>

#include "core/base/text.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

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

}  // namespace detcheck
