#include "probes/bisect/excerpt.h"

#include <algorithm>
#include <utility>

#include "core/base/write_file.h"
#include "core/model/edit.h"
#include "core/model/pins.h"
#include "core/program/node_rules.h"
#include "core/program/program.h"
#include "core/program/saved_state.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

constexpr const char* kInputsFile = "inputs.safetensors";
constexpr const char* kStartFile = "start.safetensors";

JsonTree from_file(const std::string& file, const std::string& key) {
  return {JsonTree::Object{{"file", {file}}, {"key", {key}}}};
}

void erase_members(JsonTree& object, const std::function<bool(const std::string&)>& is_dropped) {
  if (auto* members = object.as<JsonTree::Object>()) {
    std::erase_if(*members, [&](const JsonTree::Member& member) { return is_dropped(member.key); });
  }
}

Tensor rows_of(const Tensor& tensor, const Subset& rows) {
  Shape shape = tensor.shape();
  const size_t row_bytes = tensor.byte_size() / shape[0];
  shape[0] = std::ssize(rows);
  Tensor picked = Tensor::uninitialized(tensor.dtype(), shape);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(tensor.bytes() + rows[i] * row_bytes, row_bytes, picked.bytes() + i * row_bytes);
  }
  return picked;
}

Tensor zeros_like(const Tensor& like) {
  Tensor zeros = Tensor::uninitialized(like.dtype(), like.shape());
  std::fill_n(zeros.bytes(), zeros.byte_size(), std::byte{0});
  return zeros;
}

// The parameter that a built-in name such as "grad:w" or "optimizer.m:w" belongs to; else the name.
std::string owner_of(const std::string& name) {
  const bool is_built_in = name.starts_with("grad:") || name.starts_with("optimizer.");
  return is_built_in && name.find(':') != std::string::npos ? name.substr(name.find(':') + 1) : name;
}

// The results that a gradient can flow back through.
std::set<std::string> trained_names(const Model& model) {
  std::set<std::string> names;
  for (const TensorSpec& parameter : model.parameters) names.insert(parameter.name);
  for (const Node& node : model.forward) {
    if (std::ranges::any_of(node.inputs, [&](const Operand& input) { return names.contains(input.name); })) {
      names.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return names;
}

}  // namespace

std::vector<const Node*> nodes_of(const Model& model) {
  std::vector<const Node*> nodes;
  for (const auto* section : {&model.forward, &model.gradients, &model.update}) {
    for (const Node& node : *section) nodes.push_back(&node);
  }
  return nodes;
}

std::filesystem::path Excerpt::save(const std::filesystem::path& folder) const {
  JsonTree root = document.json();
  member_of(root, "steps").value = steps;
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, values] : inputs) {
    member_of(member_of(root, "inputs"), name) =
        from_file(kInputsFile, name + (workers > 1 ? "/{step}/{worker}" : "/{step}"));
    for (int64_t i = 0; i < steps * workers; ++i) {
      const std::string key = name + "/" + std::to_string(first_step + i / workers);
      tensors[workers > 1 ? key + "/" + std::to_string(i % workers) : key] = values[i];
    }
  }
  if (!tensors.empty()) write_safetensors(folder / kInputsFile, tensors);

  tensors.clear();
  for (const std::string& name : filed) {
    const JsonTree* state = root.find("state");
    const bool is_state = state != nullptr && state->find(name) != nullptr;
    JsonTree& declaration = member_of(member_of(root, is_state ? "state" : "parameters"), name);
    const JsonTree before = std::exchange(declaration, from_file(kStartFile, name));
    if (const JsonTree* per_worker = before.find("per_worker"))
      member_of(declaration, "per_worker") = *per_worker;
    tensors[name] = variables.at(name);
  }
  if (!tensors.empty()) write_safetensors(folder / kStartFile, tensors);

  std::filesystem::path path = folder / "model.json";
  erase_members(root, [](const std::string& key) { return key == "start" || key == "checkpoint"; });
  if (first_step > 0 || restores) member_of(member_of(root, "start"), "step").value = first_step;
  if (restores) {
    // The model says which variables there are. The slots of a cut parameter start at zero.
    const Model model = ModelDocument::parse(to_json(root), path).to_model();
    for (const Variable& variable : lower(model).variables) {
      const std::string name = saved_name(variable.name, variable.worker);
      const auto known = variables.find(name);
      tensors[name] =
          known != variables.end() ? known->second : zeros_like(variables.at(owner_of(variable.name)));
    }
    write_safetensors(folder / kStartFile, tensors);
    member_of(member_of(root, "start"), "checkpoint").value = std::string(kStartFile);
  }
  write_file(path, {ModelDocument::parse(to_json(root), path).to_text(path)});
  return path;
}

std::map<int64_t, std::vector<std::string>> Excerpt::row_groups() const {
  std::map<int64_t, std::vector<std::string>> groups;
  const auto rows_in = [](const Tensor& tensor) { return tensor.rank() > 0 ? tensor.shape()[0] : 0; };
  for (const auto& [name, values] : inputs) {
    const int64_t rows = rows_in(values[0]);
    if (std::ranges::count(values, rows, rows_in) == std::ssize(values)) groups[rows].push_back(name);
  }
  for (const std::string& name : cut_parameters) groups[rows_in(variables.at(name))].push_back(name);
  groups.erase(groups.begin(), groups.lower_bound(2));
  return groups;
}

Excerpt Excerpt::with_rows(const std::vector<std::string>& names, const Subset& rows) const {
  Excerpt fewer = *this;
  for (const std::string& name : names) {
    if (cut_parameters.contains(name)) {
      fewer.variables[name] = rows_of(variables.at(name), rows);
    } else {
      for (Tensor& value : fewer.inputs.at(name)) value = rows_of(value, rows);
    }
  }
  return fewer;
}

Excerpt Excerpt::with_nodes(const Model& model, const Subset& kept, const ByStep& results) const {
  const std::vector<const Node*> nodes = nodes_of(model);
  std::set<std::string> names;
  std::set<std::string> given;
  std::set<std::string> read;
  for (const size_t number : kept) {
    const Node& node = *nodes[number];
    names.insert(node.name);
    given.insert(node.outputs.begin(), node.outputs.end());
    read.insert(node.when);
    for (const Operand& input : node.inputs) read.insert(owner_of(input.name));
  }
  const bool trains = given.contains(model.loss) && !model.loss.empty();
  if (trains && model.optimizer) read.insert({model.optimizer->when, model.optimizer->lr_name});

  Excerpt fewer = *this;
  JsonTree& root = fewer.document.json();
  for (const char* key : {"forward", "gradients", "update"}) {
    JsonTree* section = root.find(key);
    if (auto* items = section != nullptr ? section->as<JsonTree::Array>() : nullptr) {
      std::erase_if(*items, [&](const JsonTree& node) {
        return !names.contains(*node.find("name")->as<std::string>());
      });
    }
  }
  if (JsonTree* kernels = root.find("kernels")) {
    // A rule that matches no node is a mistake.
    erase_members(*kernels, [&](const std::string& pattern) {
      return !(trains && pattern == kEveryReduction) &&
             std::ranges::none_of(names, [&](const std::string& name) {
               return matches(pattern, name) || (trains && matches(pattern, name + ":backward"));
             });
    });
  }
  const auto is_unread = [&](const std::string& name) { return !read.contains(name); };
  for (const char* key : {"inputs", "parameters", "state"}) {
    if (JsonTree* section = root.find(key)) erase_members(*section, is_unread);
  }
  std::erase_if(fewer.inputs, [&](const auto& input) { return is_unread(input.first); });
  std::erase_if(fewer.filed, is_unread);
  erase_members(root, [&](const std::string& key) {
    return !trains && (key == "loss" || key == "optimizer" || key == "loss_scale" || key == "accumulate" ||
                       key == "clip_norm");
  });

  const std::set<std::string> trained = trained_names(model);
  for (const Node* node : nodes) {
    for (const std::string& name : node->outputs) {
      if (name.empty() || given.contains(name) || is_unread(name)) continue;
      const auto values = results.find(name);
      if (values == results.end() || std::ssize(values->second) < steps * workers)
        throw Error("`" + name + "` was not computed");
      if (trains && steps * workers == 1 && trained.contains(name) && is_float(values->second[0].dtype())) {
        fewer.variables[name] = values->second[0];
        fewer.filed.insert(name);
        fewer.cut_parameters.insert(name);
      } else {
        fewer.inputs[name] = values->second;
      }
    }
  }
  return fewer;
}

}  // namespace detcheck
