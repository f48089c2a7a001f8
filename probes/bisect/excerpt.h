#pragma once

#include <map>
#include <set>

#include "core/model/document.h"
#include "probes/bisect/delta.h"

namespace detcheck {

// A few steps of a model, with all that they read, so that it can be saved and run anywhere.
struct Excerpt {
  // For each name, a value for each step and, within that, for each worker.
  using ByStep = std::map<std::string, std::vector<Tensor>>;

  ModelDocument document;
  int64_t first_step = 0;
  int64_t steps = 1;
  int workers = 1;
  ByStep inputs;                            // They take the place of the document's own.
  std::map<std::string, Tensor> variables;  // As the first step finds them, by their saved names.
  std::set<std::string> filed;              // The parameters and state that are declared from those values.
  std::set<std::string> cut_parameters;     // Of those, the results of nodes that were cut off.
  bool restores = false;                    // It begins from a checkpoint.

  // Writes model.json and its data, and returns the model's path.
  std::filesystem::path save(const std::filesystem::path& folder) const;

  // Leading size to names: the tensors that may be rows of one batch.
  std::map<int64_t, std::vector<std::string>> row_groups() const;
  Excerpt with_rows(const std::vector<std::string>& names, const Subset& rows) const;

  // Of the nodes of `model`, which is this excerpt's, in the order of `nodes_of`. What the others gave is
  // taken from `results`, and whatever is then unread is dropped. Throws Error if a result is missing.
  Excerpt with_nodes(const Model& model, const Subset& kept, const ByStep& results) const;
};

std::vector<const Node*> nodes_of(const Model& model);

}  // namespace detcheck
