#include "core/tensor/tensor_file.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/number.h"

namespace detcheck {
namespace {

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 6;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    text += fmt::format("{}`{:.60}`", i == 0 ? "" : ", ", names[i]);
  }
  if (names.size() > kMostShown) text += fmt::format(" and {} more", names.size() - kMostShown);
  return names.empty() ? "none" : text;
}

Tensor read_as_stored(const TensorRequest& request) {
  const std::optional<FileFormat> format = format_of(request.path);
  if (!format) throw Error("a tensor file's name must end in .safetensors, .npy, .npz, .csv or .tsv");
  if (format == FileFormat::Safetensors) return read_safetensors(request.path, request.key);
  if (format == FileFormat::Npz) return read_npz(request.path, request.key);
  FileSource file(request.path);
  if (format == FileFormat::Npy) return read_npy(file);
  return read_csv(file, format == FileFormat::Csv ? ',' : '\t', request.columns,
                  request.dtype.value_or(DType::Float32));
}

}  // namespace

size_t position_of(const std::string& wanted, const std::vector<std::string>& names,
                   const std::string& noun) {
  const auto found = std::ranges::find(names, wanted);
  if (found == names.end()) {
    std::vector<std::string> named = names;
    std::erase(named, "");
    const std::string hint = suggest_nearest(wanted, named);
    throw Error(fmt::format("there is no {} `{}`{}", noun, wanted,
                            hint.empty() ? "; the file has " + first_few(named) : hint));
  }
  if (std::find(found + 1, names.end(), wanted) != names.end()) {
    throw Error(fmt::format("more than one {} is named `{}`", noun, wanted));
  }
  return found - names.begin();
}

size_t position_of_key(const std::string& key, const std::vector<std::string>& keys) {
  if (!key.empty()) return position_of(key, keys, "tensor");
  if (keys.empty()) throw Error("the file holds no tensor");
  if (keys.size() > 1) throw Error("`key` must say which tensor to read; the file has " + first_few(keys));
  return 0;
}

std::optional<FileFormat> format_of(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".safetensors", ".npy", ".npz", ".csv", ".tsv"};
  for (size_t i = 0; i < kExtensions.size(); ++i) {
    if (strcasecmp(path.extension().c_str(), kExtensions[i]) == 0) return static_cast<FileFormat>(i);
  }
  return std::nullopt;
}

Tensor read_tensor_file(const TensorRequest& request) {
  try {
    const Tensor stored = read_as_stored(request);
    return converted_checked(stored, request.dtype.value_or(stored.dtype()));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", request.path.string(), error.what()));
  }
}

}  // namespace detcheck
