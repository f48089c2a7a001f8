// A safetensors file is the length of a JSON header, that header, and then the tensors' bytes.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "core/base/error.h"
#include "core/base/json_tree.h"
#include "core/base/write_file.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/stored_type.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

struct Entry {
  std::string key;
  std::string dtype;
  Shape shape;
  uint64_t begin = 0;
  uint64_t end = 0;
};

Error damaged(const std::string& key, std::string_view field) {
  return Error{fmt::format("the header is damaged: `{}` has no valid `{}`", key, field)};
}

template <class T>
const T& field_of(const JsonTree::Member& member, std::string_view field) {
  const JsonTree* found = member.value.find(field);
  if (found == nullptr || found->as<T>() == nullptr) throw damaged(member.key, field);
  return *found->as<T>();
}

std::vector<int64_t> sizes_of(const JsonTree::Member& member, std::string_view field) {
  std::vector<int64_t> sizes;
  for (const JsonTree& item : field_of<JsonTree::Array>(member, field)) {
    const auto* size = item.as<int64_t>();
    if (size == nullptr || *size < 0) throw damaged(member.key, field);
    sizes.push_back(*size);
  }
  return sizes;
}

JsonTree read_header(FileSource& file) {
  const uint64_t length = file.read_little_endian(8, "the header's length");
  if (length > kLongestHeader) throw Error("this is not a safetensors file: it starts with no header length");
  try {
    return parse_json(file.read_text(length, "the header"));
  } catch (const JsonSyntaxError& error) {
    throw Error(fmt::format("the header is damaged: {}", error.what()));
  }
}

// In the order of their bytes.
std::vector<Entry> entries_of(const JsonTree& header) {
  const auto* members = header.as<JsonTree::Object>();
  if (members == nullptr) throw Error("the header is damaged: it is no JSON object");
  std::vector<Entry> entries;
  for (const JsonTree::Member& member : *members) {
    if (member.key == "__metadata__") continue;
    const std::vector<int64_t> offsets = sizes_of(member, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) throw damaged(member.key, "data_offsets");
    entries.push_back({member.key, field_of<std::string>(member, "dtype"), sizes_of(member, "shape"),
                       static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])});
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

// The tensors must cover the data exactly, which exposes damage outside the one that is read.
void require_full_cover(const std::vector<Entry>& entries, const FileSource& file) {
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw Error(fmt::format("the header is damaged: `{}` starts at byte {} of the data instead of {}",
                              entry.key, entry.begin, covered));
    }
    covered = entry.end;
  }
  file.require(covered, "the data");
  if (file.remaining() > covered) {
    throw Error(
        fmt::format("the header describes {} bytes of data, but {} follow", covered, file.remaining()));
  }
}

void require_size(const Entry& entry, const StoredType& type) {
  if (const uint64_t needed = stored_bytes(type, entry.shape); needed != entry.end - entry.begin) {
    throw Error(fmt::format("the header is damaged: `{}` is {} {}, which takes {} bytes, but it has {}",
                            entry.key, entry.dtype, to_string(entry.shape), needed, entry.end - entry.begin));
  }
}

// The file must stand at the entry's first byte.
Tensor read_entry(FileSource& file, const Entry& entry) {
  const std::optional<StoredType> type = safetensors_type(entry.dtype);
  if (!type || !type->fits_a_model())
    throw Error(fmt::format("`{}` has the type {}, which is not supported", entry.key, entry.dtype));
  require_size(entry, *type);
  return read_elements(file, *type, entry.shape);
}

std::optional<int64_t> step_of(const JsonTree& header) {
  const JsonTree* metadata = header.find("__metadata__");
  const JsonTree* found = metadata != nullptr ? metadata->find(kStepKey) : nullptr;
  const auto* text = found != nullptr ? found->as<std::string>() : nullptr;
  int64_t step = -1;
  if (text != nullptr) std::from_chars(text->data(), text->data() + text->size(), step);
  return step >= 0 ? std::optional(step) : std::nullopt;
}

Checkpoint::Metadata metadata_of(const JsonTree& header) {
  const JsonTree* found = header.find("__metadata__");
  const auto* members = found != nullptr ? found->as<JsonTree::Object>() : nullptr;
  if (members == nullptr) return {};
  Checkpoint::Metadata metadata;
  for (const auto& [key, value] : *members)
    metadata[key].insert(value.as<std::string>() != nullptr ? *value.as<std::string>() : to_json(value));
  return metadata;
}

}  // namespace

Tensor read_safetensors(const std::filesystem::path& path, const std::string& key) {
  FileSource file(path);
  const std::vector<Entry> entries = entries_of(read_header(file));
  require_full_cover(entries, file);

  std::vector<std::string> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &Entry::key);
  const Entry& entry = entries[position_of_key(key, keys)];
  file.skip(entry.begin);
  return read_entry(file, entry);
}

Checkpoint list_safetensors(const std::filesystem::path& path) {
  FileSource file(path);
  const uint64_t size = file.remaining();
  const JsonTree header = read_header(file);
  const std::vector<Entry> entries = entries_of(header);
  require_full_cover(entries, file);
  Checkpoint checkpoint{.step = step_of(header), .metadata = metadata_of(header)};
  for (const Entry& entry : entries) {
    const std::optional<StoredType> type = safetensors_type(entry.dtype);
    if (type) require_size(entry, *type);
    const StoredTensor::Part part =
        part_of_file(path, size - file.remaining() + entry.begin, entry.end - entry.begin);
    checkpoint.add(entry.key, {type ? std::string(type->name) : entry.dtype, type, entry.shape, {part}});
  }
  return checkpoint;
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                       std::optional<int64_t> step) {
  constexpr std::array<std::string_view, 7> kTypeNames = {"F32", "F64", "F16", "BF16", "I32", "I64", "BOOL"};
  std::vector<std::string> entries;
  if (step) entries.push_back(fmt::format(R"("__metadata__":{{"{}":"{}"}})", kStepKey, *step));
  std::vector<std::string_view> parts(2);
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", to_json({name}),
                                  kTypeNames[static_cast<size_t>(tensor.dtype())], to_string(tensor.shape()),
                                  offset, offset + tensor.byte_size()));
    parts.emplace_back(tensor.data<char>(), tensor.byte_size());
    offset += tensor.byte_size();
  }
  std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  parts[0] = {length.data(), length.size()};
  parts[1] = header;
  write_file(path, parts);
}

}  // namespace detcheck
