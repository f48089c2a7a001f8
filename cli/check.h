#pragma once

#include "cli/output.h"
#include "cli/progress_line.h"
#include "cli/setup.h"
#include "probes/live/files/file_guard.h"

namespace detcheck {

// What the commands that run a target have in common: progress, interrupts, and the care of the user's files.
class Check {
 public:
  // Throws Error on bad input.
  explicit Check(const Arguments& arguments);
  Check(const Check&) = delete;
  Check& operator=(const Check&) = delete;

  // `arguments` are the command's own, or those of one of its models or trials.
  CheckOptions options_of(const Arguments& arguments);
  // The model file with --set and then `changes` applied, or the program.
  std::unique_ptr<Target> open_target(const Arguments& arguments,
                                      const std::vector<Assignment>& changes = {});
  std::unique_ptr<Target> open_program(std::vector<std::string> command, bool puts_files_back = true);

  // The report that `make` returns, with what became of the user's files. After an interrupt it cannot pass.
  Report report_of(const std::function<Report()>& make);
  const Output& output() const { return output_; }
  // Prints and saves that report, and returns the exit status.
  int conclude(const std::function<Report()>& make) { return output_.deliver(report_of(make)); }

 private:
  const Arguments& arguments_;
  Output output_;
  ProgressLine progress_;
  std::vector<FileNote> left_aside_;
  std::optional<FileGuard> guard_;
};

}  // namespace detcheck
