#pragma once

#include "core/events/job.h"
#include "core/report/report.h"

namespace detcheck {

struct WatchOptions {
  std::filesystem::path out;
  int64_t most_capsule_bytes = 0;
  // Whether a finding ends the job.
  std::function<bool(const Finding&)> stops = [](const Finding&) { return false; };
  // Gets the report so far, with the findings that are new in it: as they come, and else every half minute.
  std::function<void(const Report&, const std::vector<Finding>&)> on_report;
  // Is told as soon as it is known that some of the job is not watched.
  std::function<void(const std::string&)> on_refusal;
};

// Follows a job to its end, and explains each bad step before its update.
Report watch_job(Job& job, const WatchOptions& options);

// Makes one of the reports that several machines have written on the same job. Others stay as they are.
Reports join_watched(Reports reports);

}  // namespace detcheck
