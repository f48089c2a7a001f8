// probes/python/detcheck/_checkpoints/__main__.py describes the request and the listing.

#include "probes/live/foreign_checkpoint.h"

#include <fmt/format.h>

#include "core/base/error.h"
#include "core/base/json_tree.h"
#include "core/base/write_file.h"
#include "probes/live/injection.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

template <class T>
const T& get(const JsonTree* tree) {
  if (tree == nullptr || tree->as<T>() == nullptr) throw Error("its list of tensors is damaged");
  return *tree->as<T>();
}

std::vector<int64_t> numbers_of(const JsonTree* tree) {
  std::vector<int64_t> numbers;
  for (const JsonTree& item : get<JsonTree::Array>(tree)) numbers.push_back(get<int64_t>(&item));
  return numbers;
}

StoredTensor tensor_of(const JsonTree& listed, const fs::path& scratch) {
  const auto& type_name = get<std::string>(listed.find("type"));
  StoredTensor tensor{type_name, stored_type_named(type_name), numbers_of(listed.find("shape"))};
  uint64_t bytes = 0;
  for (const JsonTree& part : get<JsonTree::Array>(listed.find("parts"))) {
    const std::vector<int64_t> range = numbers_of(&part);
    tensor.parts.push_back(part_of_file(scratch / std::to_string(range.at(0)), range.at(1), range.at(2)));
    bytes += tensor.parts.back().bytes;
  }
  if (tensor.type && bytes != stored_bytes(*tensor.type, tensor.shape)) {
    throw Error(fmt::format("it is damaged: a tensor that is {} {} has {} bytes", type_name,
                            to_string(tensor.shape), bytes));
  }
  return tensor;
}

ForeignFile file_of(const JsonTree& listing, const fs::path& scratch) {
  if (const JsonTree* failure = listing.find("failure")) return {.failure = get<std::string>(failure)};
  try {
    ForeignFile file;
    for (const JsonTree& listed : get<JsonTree::Array>(listing.find("tensors")))
      file.checkpoint.add(get<std::string>(listed.find("name")), tensor_of(listed, scratch));
    for (const JsonTree& name : get<JsonTree::Array>(listing.find("data_files")))
      file.data_files.push_back(get<std::string>(&name));
    return file;
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

JsonTree run_reader(const std::string& python, const std::vector<fs::path>& files, const fs::path& scratch) {
  std::string request;
  for (const fs::path& file : files) request += fs::absolute(file).string() + '\0';
  write_file(scratch / "request", {request});
  const std::string failure = run_python_module(python, "_checkpoints", {scratch});
  if (!failure.empty()) throw Error(failure);
  FileSource listing(scratch / "listing.json");
  return parse_json(listing.read_text(listing.remaining(), "the listing"));
}

}  // namespace

std::vector<ForeignFile> read_foreign_files(const std::string& python, const std::vector<fs::path>& files,
                                            const fs::path& scratch) {
  std::vector<ForeignFile> read(files.size());
  try {
    const JsonTree listings = run_reader(python, files, scratch);
    for (size_t i = 0; i < read.size(); ++i)
      read[i] = file_of(get<JsonTree::Array>(&listings).at(i), scratch);
  } catch (const Error& error) {
    read.assign(files.size(), {.failure = error.what()});
  }
  for (ForeignFile& file : read) {
    if (!file.failure.empty()) file.failure = fmt::format("{} could not read it: {}", python, file.failure);
  }
  return read;
}

}  // namespace detcheck
