#include "probes/trace/trace_folder.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "probes/trace/trace_file.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// Each command numbers its own processes and storages, which leaves the highest bits free.
void make_storages_unique(Event::What& what, uint64_t part) {
  constexpr unsigned kFirstFreeBit = 52;
  change_storages(what, [&](uint64_t& storage) { storage ^= part << kFirstFreeBit; });
}

class JoinedRun : public Run {
 public:
  explicit JoinedRun(const std::vector<fs::path>& files) {
    for (const fs::path& file : files) {
      std::unique_ptr<Run> trace = open_trace(file);
      const Event* first = trace->next();
      parts_.push_back({file, std::move(trace), first});
    }
    std::ranges::stable_sort(parts_, {}, [](const Part& part) { return part.trace->outcome().ranks.seen; });
    require_one_job();
  }

  const Event* next() override {
    const auto part = std::ranges::min_element(parts_, {}, &Part::position);
    if (part->ahead == nullptr) return nullptr;
    event_ = *part->ahead;
    make_storages_unique(event_.what, part - parts_.begin());
    part->ahead = part->trace->next();
    return &event_;
  }

  Outcome outcome() const override {
    Outcome all = parts_.front().trace->outcome();
    all.failure.clear();
    std::map<std::string, std::set<std::string>> values;
    for (const Part& part : parts_) {
      Outcome own = part.trace->outcome();
      if (all.failure.empty() && !own.failure.empty())
        all.failure =
            (own.ranks.hosts.empty() ? "" : "on " + own.ranks.hosts.begin()->second + ", ") + own.failure;
      for (const auto& [name, value] : own.environment) values[name].insert(value);
      all.ranks.seen.merge(own.ranks.seen);
      all.ranks.hosts.merge(own.ranks.hosts);
      all.add_uncovered(own);
      all.unseeded.merge(own.unseeded);
    }
    for (const auto& [name, own] : values) all.environment[name] = fmt::format("{}", fmt::join(own, " and "));
    return all;
  }

 private:
  struct Part {
    // Step by step, and stream by stream within a step.
    std::pair<int64_t, int> position() const {
      return ahead != nullptr ? std::pair(ahead->step, ahead->stream.number()) : std::pair(INT64_MAX, 0);
    }

    fs::path file;
    std::unique_ptr<Run> trace;
    const Event* ahead = nullptr;
  };

  void require_one_job() const {
    const Ranks first = parts_.front().trace->outcome().ranks;
    std::set<int> seen;
    for (const Part& part : parts_) {
      const Ranks own = part.trace->outcome().ranks;
      const bool is_new_part = !own.are_all_seen() && std::ranges::all_of(own.seen, [&](int rank) {
        return seen.insert(rank).second;
      });
      const bool fits =
          is_new_part && !first.are_all_seen() && own.count == first.count && own.job == first.job;
      if (fits || &part == &parts_.front()) continue;
      throw Error(fmt::format(
          "{} and {} are not parts of one start of a job; record each start in a folder of its own",
          parts_.front().file.string(), part.file.string()));
    }
  }

  std::vector<Part> parts_;
  Event event_;
};

}  // namespace

bool names_folder(const fs::path& path) {
  std::error_code missing;
  return !path.empty() && (!path.has_filename() || fs::is_directory(path, missing));
}

fs::path trace_path_for(const fs::path& path, const Ranks& ranks) {
  std::error_code missing;
  // Another machine may make the folder at any moment, so that is asked last.
  const bool is_new_folder = !ranks.are_all_seen() && !path.has_extension() && !fs::exists(path, missing);
  if (!is_new_folder && !names_folder(path)) return path;
  return path / fmt::format("rank-{}.trace", ranks.seen.empty() ? 0 : *ranks.seen.begin());
}

std::vector<fs::path> traces_in(const fs::path& folder) {
  std::error_code missing;
  std::vector<fs::path> traces;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    // Archives made on macOS hold a hidden twin of each file.
    if (entry.path().extension() == ".trace" && !entry.path().filename().native().starts_with('.'))
      traces.push_back(entry.path());
  }
  std::ranges::sort(traces);
  return traces;
}

std::unique_ptr<Run> open_traces(const fs::path& path) {
  if (!names_folder(path)) return open_trace(path);
  const std::vector<fs::path> files = traces_in(path);
  if (files.empty()) throw Error(fmt::format("{}: there is no trace in this folder", path.string()));
  return std::make_unique<JoinedRun>(files);
}

}  // namespace detcheck
