#pragma once

#include "core/base/folders.h"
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

// For a run that is the only one. It saves each op that first makes a NaN or Inf, in case that is blamed.
class BirthSaver : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // Moves the programs of the ops that these blame to `out`.
  void attach(std::vector<Finding>& findings, const std::filesystem::path& out) const;

 private:
  ScratchFolder drafts_;
  std::map<const Site*, std::optional<std::filesystem::path>> programs_;
};

}  // namespace detcheck
