#pragma once

#include <filesystem>

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Saves the ops that findings blame, with their operands, as an inspected run meets them again.
class ReproducerWatcher : public Watcher {
 public:
  ReproducerWatcher(const CheckOptions& options, const std::vector<Finding>& suspects);

  void on(const Event& event, Inspector* inspector) override;

  void attach(std::vector<Finding>& findings) const;

 private:
  struct Wanted {
    Finding finding;
    std::filesystem::path folder;
    std::optional<std::filesystem::path> program;
  };

  std::vector<Wanted> wanted_;
};

}  // namespace detcheck
