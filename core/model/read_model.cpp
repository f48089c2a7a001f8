#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "core/base/text.h"
#include "core/model/readers.h"

namespace detcheck {
namespace {

bool is_built_in(std::string_view name) {
  constexpr std::array kPrefixes = {"grad:", "optimizer.", "optimizer:", "reduce:"};
  return name == "step" || name == "worker" || name == "optimizer" || name.ends_with(":backward") ||
         std::ranges::any_of(kPrefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

// Tensors, nodes and outputs share one set of names.
class NameTable {
 public:
  void claim(const std::string& name, std::string_view kind, const Field& place) {
    if (name.empty()) place.fail("a name cannot be empty");
    if (is_built_in(name)) place.fail(fmt::format("`{}` is a built-in name; choose another", name));
    if (nonfinite_named(name)) place.fail(fmt::format("`{}` is a number; choose another name", name));
    if (const auto [first, is_new] = owners_.emplace(name, Owner{kind, place.line()}); !is_new) {
      place.fail(fmt::format("duplicate name `{}`; {} at {} has it too", name, first->second.kind,
                             location(place.path(), first->second.line)));
    }
  }

 private:
  struct Owner {
    std::string_view kind;
    int line;
  };
  std::unordered_map<std::string, Owner> owners_;
};

std::vector<TensorSpec> read_tensors(const Field& root, std::string_view key, Seed seed, NameTable& names) {
  std::vector<TensorSpec> tensors;
  if (const auto section = root.find_set(key)) {
    for (const Field& field : section->members()) {
      names.claim(field.key(), "the tensor", field.about(fmt::format("tensor `{}`", field.key())));
      tensors.push_back(read_tensor(field, key, seed));
    }
  }
  return tensors;
}

void claim_names(const Node& node, const Field& declaration, NameTable& names) {
  const Field place = declaration.about(fmt::format("node `{}`", node.name));
  names.claim(node.name, "the node", place);
  bool own_name_is_free = true;  // One output may share the node's name.
  for (const std::string& output : node.outputs) {
    if (output.empty() || (output == node.name && std::exchange(own_name_is_free, false))) continue;
    names.claim(output, "an output", place);
  }
}

std::vector<Node> read_nodes(const Field& root, std::string_view key, NameTable& names) {
  std::vector<Node> nodes;
  if (const auto section = root.find_set(key)) {
    for (const Field& field : section->items())
      claim_names(nodes.emplace_back(read_node(field)), field, names);
  }
  return nodes;
}

// Each worker gets instructions of its own.
void require_few_nodes(const Field& root, int workers) {
  constexpr int64_t kMostNodes = 1'000'000;
  int64_t nodes = 0;
  for (const char* key : {"forward", "gradients", "update"}) {
    const std::optional<Field> section = root.find(key);
    if (section && section->is<JsonTree::Array>()) nodes += std::ssize(section->items());
  }
  if (nodes * workers <= kMostNodes) return;
  root.fail(fmt::format("the model has {}{}, and the limit is {} in all", counted(nodes, "node"),
                        workers > 1 ? " on each of " + counted(workers, "worker") : "",
                        with_commas(kMostNodes)));
}

void require_version(const Field& root, std::string_view key, int64_t supported) {
  const std::optional<Field> version = root.find(key);
  if (version && version->whole() != supported) {
    version->fail(fmt::format("`{}` is {}, but this version of detcheck reads only {}", key, version->whole(),
                              supported));
  }
}

}  // namespace

Model read_model(const Field& root) {
  // A newer format may have keys that this one lacks, so its version is the better complaint.
  require_version(root, "format", 1);
  require_version(root, "opset", 23);
  root.allow_keys({"format",     "opset",      "name",       "description", "$schema",   "seed",
                   "steps",      "inputs",     "parameters", "state",       "forward",   "loss",
                   "gradients",  "optimizer",  "update",     "kernels",     "start",     "precision",
                   "loss_scale", "accumulate", "clip_norm",  "workers",     "checkpoint"});
  for (const char* key : {"description", "$schema"}) {
    if (const auto note = root.find_set(key)) note->text();
  }

  Model model{.path = root.path(), .name = root.path().stem().string()};
  if (const auto name = root.find_set("name")) model.name = name->name();
  if (const auto seed = root.find("seed")) model.seed = read_seed(*seed);
  if (const auto steps = root.find("steps")) model.steps = steps->whole(1);
  if (const auto workers = root.find_set("workers")) model.workers = read_workers(*workers);
  require_few_nodes(root, model.workers.count);

  NameTable names;
  model.inputs = read_tensors(root, "inputs", model.seed, names);
  model.parameters = read_tensors(root, "parameters", model.seed, names);
  model.state = read_tensors(root, "state", model.seed, names);
  model.forward = read_nodes(root, "forward", names);
  model.gradients = read_nodes(root, "gradients", names);
  model.update = read_nodes(root, "update", names);

  if (const auto loss = root.find_set("loss")) {
    model.loss = loss->name();
    model.loss_line = loss->line();
  }
  read_training(root, model);
  if (const auto rules = root.find_set("checkpoint")) model.saving = read_checkpoint_rules(*rules);
  if (const auto optimizer = root.find_set("optimizer")) model.optimizer = read_optimizer(*optimizer);
  if (const auto kernels = root.find_set("kernels")) {
    for (const Field& rule : kernels->members()) {
      model.kernels.push_back({rule.key(), read_kernel_family(rule.about("kernels")), rule.line()});
    }
  }
  return model;
}

}  // namespace detcheck
