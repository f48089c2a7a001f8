#include "core/program/saved_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/program/node_rules.h"
#include "core/tensor/difference.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

bool is_excluded(const Model& model, const std::string& name) {
  return std::ranges::any_of(model.saving.exclude,
                             [&](const std::string& pattern) { return matches(pattern, name); });
}

// `record --save` puts the results of a model without a loss beside its variables.
std::set<std::string> result_names(const Model& model) {
  std::set<std::string> names;
  for (const Node& node : model.forward) {
    for (const std::string& name : node.outputs) {
      for (int worker = 0; model.loss.empty() && worker < model.workers.count; ++worker) {
        names.insert(saved_name(name, worker));
      }
    }
  }
  return names;
}

}  // namespace

std::string saved_name(const std::string& name, int worker) {
  return worker == 0 ? name : fmt::format("worker_{}/{}", worker, name);
}

void save_state(const Model& model, const WorkerValues& values, int64_t next_step,
                const std::filesystem::path& path) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [key, tensor] : values) {
    const auto& [name, worker] = key;
    const Tensor& first = values.at({name, 0});
    const bool is_copy =
        worker > 0 && first.shape() == tensor.shape() && difference_of(first, tensor).differing == 0;
    if (!is_copy && !is_excluded(model, name)) tensors[saved_name(name, worker)] = tensor;
  }
  write_safetensors(path, split_into_shards(tensors, model.saving.shards), next_step);
}

SavedState::SavedState(const Model& model) : model_(&model) {
  if (!exists()) return;
  try {
    checkpoint_ = open_checkpoint(model.checkpoint);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: start: {}", location(model.path, model.checkpoint_line), error.what()));
  }
  // A tensor of the model's own may have the name of a shard.
  checkpoint_.join_shards([&](const std::string& saved) {
    const auto is_named = [&](const TensorSpec& tensor) {
      return tensor.name.find('/') != std::string::npos && saved.ends_with(tensor.name);
    };
    return std::ranges::any_of(model.parameters, is_named) || std::ranges::any_of(model.state, is_named);
  });
}

std::optional<Tensor> SavedState::take(const std::string& name, int worker, DType dtype, const Shape& shape) {
  asked_.push_back(name);
  const std::string own = saved_name(name, worker);
  const auto stored = checkpoint_.tensors.find(checkpoint_.tensors.contains(own) ? own : name);
  if (stored == checkpoint_.tensors.end()) {
    if (exists() && !is_excluded(*model_, name)) fail(fmt::format("it lacks `{}`", name));
    return std::nullopt;
  }
  Tensor& tensor = taken_[stored->first];
  try {
    if (!tensor.has_storage()) tensor = stored->second.read();
  } catch (const Error& error) {
    fail(fmt::format("`{}`: {}", stored->first, error.what()));
  }
  if (tensor.dtype() != dtype || tensor.shape() != shape) {
    fail(fmt::format("`{}` is {} {} there, but {} {} in the model", stored->first, name_of(tensor.dtype()),
                     to_string(tensor.shape()), name_of(dtype), to_string(shape)));
  }
  return tensor;
}

void SavedState::check_all_used() const {
  const std::set<std::string> results = exists() ? result_names(*model_) : std::set<std::string>();
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (!taken_.contains(name) && !results.contains(name))
      fail(fmt::format("it holds `{}`, which the model lacks", name));
  }
  for (const std::string& pattern : model_->saving.exclude) {
    if (std::ranges::any_of(asked_, [&](const std::string& name) { return matches(pattern, name); }))
      continue;
    throw Error(fmt::format("{}: checkpoint: `{}` matches no parameter, state or slot{}",
                            location(model_->path, model_->saving.line), pattern,
                            suggest_nearest(pattern, asked_)));
  }
}

void SavedState::fail(const std::string& cause) const {
  throw Error(fmt::format("{}: start: the checkpoint {} does not fit: {}",
                          location(model_->path, model_->checkpoint_line), model_->checkpoint.string(),
                          cause));
}

}  // namespace detcheck
