#include "probes/checks/determinism/leftovers.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// A cache is written once and then only read. A checkpoint is written again, perhaps in a folder beside its
// own.
bool is_saved_again(const fs::path& file, const ComparedRuns& compared) {
  return std::ranges::any_of(compared.probed.files_written, [&](const fs::path& written) {
    return written == file || (written.extension() == file.extension() &&
                               written.parent_path().parent_path() == file.parent_path().parent_path() &&
                               !compared.plain.files_written.contains(written));
  });
}

// The likeliest first.
std::string names_of(const std::set<std::string>& files, const ComparedRuns& compared) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> names(files.begin(), files.end());
  const auto is_saved = [&](const std::string& file) { return is_saved_again(file, compared); };
  if (std::ranges::any_of(names, is_saved)) std::erase_if(names, std::not_fn(is_saved));
  names.resize(std::min(names.size(), kMostNamed));
  return fmt::format("`{}`", fmt::join(names, "`, `"));
}

}  // namespace

std::set<std::string> leftovers_of(const Outcome& first, const Outcome& second) {
  std::set<std::string> files;
  std::ranges::set_intersection(first.files_written, second.files_read, std::inserter(files, files.end()));
  return files;
}

bool looks_resumed(const ComparedRuns& compared, bool is_as_long) {
  return compared.divergence &&
         std::ranges::any_of(leftovers_of(compared.plain, compared.probed),
                             [&](const auto& file) { return !is_as_long || is_saved_again(file, compared); });
}

std::string test_leftovers(RunLauncher& launcher, const ComparedRuns& compared) {
  const std::set<std::string> files = leftovers_of(compared.plain, compared.probed);
  if (!std::ranges::all_of(files,
                           [&](const std::string& file) { return launcher.target().can_hide(file); })) {
    return fmt::format(
        "the runs differ, and the second read {}, which the first had changed. Whether that is the cause "
        "could not be tested; restore or remove it with --before-each",
        names_of(files, compared));
  }
  launcher.hide(files);
  if (launcher.history_of(launcher.settings(ProbeLevel::Gradients),
                          "testing the files that the first run left") != compared.plain_history) {
    return "";
  }
  return fmt::format(
      "the second run started from {}, which the first run wrote; without the first run's files it repeats. "
      "Remove them with --before-each",
      names_of(files, compared));
}

}  // namespace detcheck
