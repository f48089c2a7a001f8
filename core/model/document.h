#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "core/base/json_tree.h"
#include "core/model/model.h"

namespace detcheck {

// A model file's JSON, with the line of each value. Copies are independent. Every member throws Error
// on bad input, as "file:line: node `x`: the cause".
class ModelDocument {
 public:
  static ModelDocument read(const std::filesystem::path& path);
  // `path` names the text in messages, and data files are relative to it.
  static ModelDocument parse(const std::string& text, const std::filesystem::path& path);

  // `key` is dotted or a JSON Pointer; `value` is JSON, or else a string.
  void set(const std::string& key, const std::string& value);
  // Gives a node, forward and backward, or a lowered name such as "optimizer:w" its reference kernels,
  // whatever `kernels` said of it before.
  void pin_kernel(const std::string& name);
  // Gives a drawn tensor or a node that draws a seed of its own; by default the model's, or 0.
  void pin_seed(const std::string& name, std::optional<int64_t> wanted = std::nullopt);
  // Gives each asynchronous worker its own copy of this state, and drops any fixed schedule.
  void pin_to_workers(const std::string& name);
  void set_schedule(const Schedule& schedule);
  // Sets "kernel", "device" or "precision" on these nodes.
  void pin_nodes(const std::set<std::string>& names, const std::string& key, const std::string& value);

  // Whether this is the model's file or one of its data files, or a folder above one.
  bool reads_from(const std::filesystem::path& place) const;

  const JsonTree& json() const;
  JsonTree& json();

  Model to_model() const;
  // The text of this model for saving at `destination`: its data files still resolve from there.
  std::string to_text(const std::filesystem::path& destination) const;
  // Writes it in `folder` as NAME.fixed.json, and returns the path.
  std::filesystem::path save_as_fixed(const std::filesystem::path& folder) const;

 private:
  struct Contents;
  Contents& own_contents();

  std::shared_ptr<Contents> contents_;  // Shared between copies until one of them changes.
};

}  // namespace detcheck
