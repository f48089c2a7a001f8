#include "probes/checks/reading/ranks.h"

#include <fmt/format.h>

namespace detcheck {

std::string unseen_ranks_in_words(const Ranks& ranks) {
  if (ranks.are_all_seen()) return "";
  std::set<int> ends = ranks.seen;
  ends.insert(ranks.count);
  std::vector<std::string> runs;
  int64_t first = 0;
  for (const int end : ends) {
    if (end - first == 1) runs.push_back(std::to_string(first));
    if (end - first > 1) runs.push_back(fmt::format("{} to {}", first, end - 1));
    first = int64_t{end} + 1;
  }
  return fmt::format("{} {} of {}", ranks.count - std::ssize(ranks.seen) == 1 ? "rank" : "ranks",
                     fmt::join(runs, ", "), ranks.count);
}

std::string flaw_of(const Ranks& ranks) {
  if (ranks.are_all_seen()) return "";
  return fmt::format(
      "it did not see {}. For a job on several machines, run `detcheck record --probe replay --trace FOLDER/ "
      "-- COMMAND` on each, with a folder that they share. Then `detcheck report FOLDER` judges the whole "
      "job, and `detcheck diff FOLDER OTHER_FOLDER` compares two starts of it",
      unseen_ranks_in_words(ranks));
}

std::string unseen_of_watched(const Ranks& ranks) {
  return unseen_ranks_in_words(ranks) + "; `detcheck report` joins the JSON reports of all machines";
}

void add_hosts(const Ranks& ranks, std::vector<Finding>& findings) {
  for (Finding& finding : findings) {
    // A thread that counts its own steps has its rank's number, plus a multiple of the count.
    const auto host = ranks.hosts.find(finding.stream % ranks.count);
    if (host != ranks.hosts.end()) finding.host = host->second;
  }
}

}  // namespace detcheck
