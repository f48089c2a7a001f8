#pragma once

#include "cli/devices.h"
#include "core/engine/executor.h"
#include "core/model/document.h"

namespace detcheck {

// A model file, run by the built-in executor.
class ModelTarget : public Target {
 public:
  // Throws Error at the first mistake in the model.
  explicit ModelTarget(ModelDocument document);

  std::unique_ptr<Run> start(const RunSettings& settings) override;
  bool is_live() const override { return false; }
  int64_t first_step() const override { return unpinned_->model.first_step; }
  std::optional<Interleaving> interleaving() const override;
  std::string own_copy_pin(const std::string& tensor) const override;
  void save_state(const WorkerValues& values, int64_t next_step,
                  const std::filesystem::path& path) const override;
  std::string advice(const std::string& pin) const override;
  std::vector<const Site*> idle_ops() const override { return unpinned_->program.idle_dropouts; }
  std::vector<std::string> not_covered(int64_t steps) const override;
  bool casts_floats_to_integers() const override;
  std::optional<std::filesystem::path> save_fixed(const Pins& pins,
                                                  const std::filesystem::path& folder) const override;

 private:
  ModelDocument pinned(const Pins& pins) const;
  Device device_for(const Side& side);

  ModelDocument document_;
  std::shared_ptr<const LoweredModel> unpinned_;
  Devices devices_;
};

}  // namespace detcheck
