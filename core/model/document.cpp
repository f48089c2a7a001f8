#include "core/model/document.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/folders.h"
#include "core/base/write_file.h"
#include "core/model/edit.h"
#include "core/model/pins.h"
#include "core/model/readers.h"
#include "core/tensor/byte_source.h"

namespace detcheck {

namespace fs = std::filesystem;

struct ModelDocument::Contents {
  fs::path path;
  JsonTree root;
};

namespace {

constexpr uint64_t kMostMebibytes = 256;
constexpr std::array<std::string_view, 3> kTensorSections = {"inputs", "parameters", "state"};
constexpr std::array<std::string_view, 3> kNodeSections = {"forward", "gradients", "update"};

JsonTree* find_node(JsonTree& root, const std::string& name) {
  for (const std::string_view key : kNodeSections) {
    JsonTree* section = root.find(key);
    if (JsonTree* node = section != nullptr ? item_named(*section, name) : nullptr) return node;
  }
  return nullptr;
}

JsonTree* find_tensor(JsonTree& root, const std::string& name) {
  for (const std::string_view key : kTensorSections) {
    JsonTree* section = root.find(key);
    if (JsonTree* tensor = section != nullptr ? section->find(name) : nullptr) return tensor;
  }
  return nullptr;
}

// Links are followed, because ".." leaves the folder that a link leads to.
fs::path real_folder_of(const fs::path& file) {
  return fs::weakly_canonical(fs::absolute(file).parent_path());
}

// Relative if the two share a folder below the root, so that they can be moved together.
fs::path seen_from(const fs::path& destination, const fs::path& file) {
  const fs::path from = real_folder_of(destination);
  const fs::path to = real_folder_of(file) / file.filename();
  const auto shared =
      std::distance(from.begin(), std::mismatch(from.begin(), from.end(), to.begin(), to.end()).first);
  return shared > 1 ? to.lexically_relative(from) : to;
}

// The names of the data files, as the model gives them.
template <class Tree>
auto data_names(Tree& root) {
  std::vector<decltype(root.template as<std::string>())> names;
  const auto add = [&](Tree* file) {
    names.push_back(file != nullptr ? file->template as<std::string>() : nullptr);
  };
  if (Tree* start = root.find("start")) add(start->find("checkpoint"));
  for (const std::string_view key : kTensorSections) {
    Tree* section = root.find(key);
    auto* tensors = section != nullptr ? section->template as<JsonTree::Object>() : nullptr;
    if (tensors == nullptr) continue;
    for (auto& tensor : *tensors) add(tensor.value.find("file"));
  }
  std::erase(names, nullptr);
  return names;
}

void move_data_paths(JsonTree& root, const fs::path& origin, const fs::path& destination) {
  for (std::string* name : data_names(root)) {
    if (fs::path(*name).is_relative()) *name = seen_from(destination, origin.parent_path() / *name).string();
  }
}

// Whether `path` is the file `pattern`, for some step and worker, or a folder above it.
bool leads_to(std::string_view path, std::string_view pattern) {
  while (!path.empty()) {
    if (pattern.starts_with("{step}") || pattern.starts_with("{worker}")) {
      const size_t digits = std::min(path.find_first_not_of("0123456789"), path.size());
      if (digits == 0) return false;
      path.remove_prefix(digits);
      pattern.remove_prefix(pattern.find('}') + 1);
    } else if (pattern.starts_with(path.front())) {
      path.remove_prefix(1);
      pattern.remove_prefix(1);
    } else {
      return false;
    }
  }
  return pattern.empty() || pattern.front() == '/';
}

std::string labelled(const std::string& key, const std::string& text) { return to_json({key}) + ": " + text; }

// One tensor, node or rule to a line.
std::string section_text(const JsonTree::Member& section) {
  std::vector<std::string> lines;
  const auto* items = section.value.as<JsonTree::Array>();
  const auto* members = section.value.as<JsonTree::Object>();
  if (items != nullptr) {
    for (const JsonTree& item : *items) lines.push_back(to_json(item));
  } else if (members != nullptr &&
             (section.key == "kernels" || std::ranges::count(kTensorSections, section.key) > 0)) {
    for (const auto& [key, value] : *members) lines.push_back(labelled(key, to_json(value)));
  }
  if (lines.empty()) return to_json(section.value);
  const std::string_view brackets = items != nullptr ? "[]" : "{}";
  return fmt::format("{}\n    {}\n  {}", brackets[0], fmt::join(lines, ",\n    "), brackets[1]);
}

}  // namespace

ModelDocument ModelDocument::read(const fs::path& path) {
  std::string text;
  try {
    FileSource file(path);
    if (file.remaining() > kMostMebibytes << 20) {
      throw Error(fmt::format("a model file can have at most {} MiB; keep large tensors in data files",
                              kMostMebibytes));
    }
    text = file.read_text(file.remaining(), "the model");
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
  return parse(text, path);
}

ModelDocument ModelDocument::parse(const std::string& text, const fs::path& path) {
  ModelDocument document;
  try {
    document.contents_ = std::make_shared<Contents>(Contents{path, parse_json(text)});
  } catch (const JsonSyntaxError& error) {
    throw Error(fmt::format("{}: {}", location(path, error.line()), error.what()));
  }
  const Field root(document.contents_->root, path);
  if (!root.is<JsonTree::Object>()) root.fail_expecting("an object");
  return document;
}

ModelDocument::Contents& ModelDocument::own_contents() {
  if (contents_.use_count() > 1) contents_ = std::make_shared<Contents>(*contents_);
  return *contents_;
}

void ModelDocument::set(const std::string& key, const std::string& value) {
  try {
    set_value(own_contents().root, key, value);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}: cannot set `{}`: {}", location(contents_->path, kLineOfSet), key, error.what()));
  }
}

void ModelDocument::pin_kernel(const std::string& name) {
  JsonTree& root = own_contents().root;
  JsonTree* kernels = root.find("kernels");
  if (auto* rules = kernels != nullptr ? kernels->as<JsonTree::Object>() : nullptr) {
    std::erase_if(*rules, [&](const auto& rule) {
      const bool is_covered = name == kEveryReduction && rule.key.starts_with("reduce:");
      return is_covered || rule.key == name || rule.key == name + ":backward";
    });
  }
  // A new rule comes last, after any glob that matches the name too.
  JsonTree* node = find_node(root, name);
  JsonTree& choice =
      node != nullptr ? member_of(*node, "kernel") : member_of(member_of(root, "kernels"), name);
  choice.value = std::string("reference");
}

void ModelDocument::pin_seed(const std::string& name, std::optional<int64_t> wanted) {
  auto& [path, root] = own_contents();
  const std::optional<Field> model_seed = Field(root, path).find_set("seed");
  const int64_t seed = wanted.value_or(model_seed ? model_seed->whole(0) : 0);
  if (JsonTree* tensor = find_tensor(root, name)) {
    member_of(*tensor, "seed").value = seed;
  } else if (JsonTree* node = find_node(root, name)) {
    member_of(member_of(*node, "attributes"), "seed").value = seed;
  } else {
    throw Error(fmt::format("{}: there is no tensor or node `{}` to seed", path.string(), name));
  }
}

void ModelDocument::pin_to_workers(const std::string& name) {
  JsonTree& tensor = member_of(member_of(json(), "state"), name);
  if (tensor.as<JsonTree::Object>() == nullptr) tensor = {JsonTree::Object{{"values", tensor}}, tensor.line};
  member_of(tensor, "per_worker").value = true;
  // It may name nodes that no longer share anything.
  member_of(member_of(json(), "workers"), "schedule") = {};
}

void ModelDocument::set_schedule(const Schedule& schedule) {
  JsonTree::Array switches;
  for (const Switch& one : schedule) {
    switches.push_back({JsonTree::Object{{"worker", {int64_t{one.worker}}},
                                         {"step", {one.step}},
                                         {"before", {one.before}},
                                         {"to", {int64_t{one.to}}}}});
  }
  member_of(member_of(json(), "workers"), "schedule").value = std::move(switches);
}

void ModelDocument::pin_nodes(const std::set<std::string>& names, const std::string& key,
                              const std::string& value) {
  for (const std::string& name : names) {
    if (key == "kernel") {
      pin_kernel(name);
    } else {
      member_of(*find_node(json(), name), key).value = value;
    }
  }
}

bool ModelDocument::reads_from(const fs::path& place) const {
  std::error_code ignored;
  const auto real = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path), ignored).string();
  };
  if (!fs::is_regular_file(place, ignored) && !fs::is_directory(place, ignored)) return false;
  std::set<fs::path> files = {contents_->path};
  for (const std::string* name : data_names(json())) files.insert(contents_->path.parent_path() / *name);
  return std::ranges::any_of(files, [&](const fs::path& file) { return leads_to(real(place), real(file)); });
}

const JsonTree& ModelDocument::json() const { return contents_->root; }
JsonTree& ModelDocument::json() { return own_contents().root; }

Model ModelDocument::to_model() const { return read_model(Field(contents_->root, contents_->path)); }

std::string ModelDocument::to_text(const fs::path& destination) const {
  JsonTree root = contents_->root;
  try {
    move_data_paths(root, contents_->path, destination);
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("{}: {}", error.path1().string(), error.code().message()));
  }
  std::vector<std::string> sections;
  for (const JsonTree::Member& section : std::get<JsonTree::Object>(root.value)) {
    sections.push_back(labelled(section.key, section_text(section)));
  }
  return fmt::format("{{\n  {}\n}}\n", fmt::join(sections, ",\n  "));
}

fs::path ModelDocument::save_as_fixed(const fs::path& folder) const {
  const auto is_no_model = [](const fs::path& path) {
    try {
      return would_replace_content(path) && read(path).json().find("forward") == nullptr;
    } catch (const Error&) {
      return true;
    }
  };
  return write_beside_others(
      folder / contents_->path.filename().replace_extension(".fixed.json"),
      [&](const fs::path& path) { write_file(path, {to_text(path)}); }, is_no_model);
}

}  // namespace detcheck
