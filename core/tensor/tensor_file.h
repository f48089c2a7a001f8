#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor/tensor.h"

namespace detcheck {

enum class FileFormat : uint8_t { Safetensors, Npy, Npz, Csv, Tsv };

// By the extension, in either case.
std::optional<FileFormat> format_of(const std::filesystem::path& path);

constexpr bool has_keys(FileFormat format) {
  return format == FileFormat::Safetensors || format == FileFormat::Npz;
}
constexpr bool has_columns(FileFormat format) {
  return format == FileFormat::Csv || format == FileFormat::Tsv;
}

struct TensorRequest {
  std::filesystem::path path;
  std::string key;                   // May be empty if the file holds one tensor.
  std::vector<std::string> columns;  // Of a table, which gives [rows, columns].
  std::optional<DType> dtype;        // By default a binary file's own, and float32 for a table.
};

// Reads into host memory. Throws Error as "path: the cause".
Tensor read_tensor_file(const TensorRequest& request);

// Of tensors in host memory; `step` is as in Checkpoint. Throws Error as "path: the cause".
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                       std::optional<int64_t> step = std::nullopt);

}  // namespace detcheck
