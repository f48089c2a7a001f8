#pragma once

#include <map>

#include "core/model/document.h"
#include "core/runtime/executor.h"

namespace detcheck {

// A model file, run by the built-in executor.
class ModelTarget : public Target {
 public:
  // Throws Error at the first mistake in the model.
  explicit ModelTarget(ModelDocument document);

  std::unique_ptr<Run> start(const RunSettings& settings) override;
  bool is_live() const override { return false; }
  int64_t first_step() const override { return unpinned_->model.first_step; }
  std::string advice(const std::string& pin) const override;
  std::vector<const Site*> idle_ops() const override { return unpinned_->program.idle_dropouts; }
  std::optional<std::filesystem::path> save_fixed(const Pins& pins,
                                                  const std::filesystem::path& folder) const override;

 private:
  ModelDocument pinned(const Pins& pins) const;
  Device device_for(const Side& side);

  ModelDocument document_;
  std::shared_ptr<const LoweredModel> unpinned_;
  std::map<std::pair<int, std::string>, std::shared_ptr<Backend>> backends_;  // Runs share their threads.
  std::map<std::string, std::shared_ptr<Backend>> gpus_;
};

}  // namespace detcheck
