#include "probes/live/files/tool_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <regex>

#include "probes/live/files/identity.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::array kCacheVariables = {"XDG_CACHE_HOME",
                                        "HF_HOME",
                                        "HF_HUB_CACHE",
                                        "HF_DATASETS_CACHE",
                                        "TORCH_HOME",
                                        "TRITON_CACHE_DIR",
                                        "TORCHINDUCTOR_CACHE_DIR",
                                        "CUDA_CACHE_PATH",
                                        "TORCH_EXTENSIONS_DIR",
                                        "KERAS_HOME",
                                        "PYTHONPYCACHEPREFIX",
                                        "MPLCONFIGDIR"};

// Each is the name of a file, or of a folder with all that it holds.
constexpr std::array kNames = {
    "__pycache__", ".cache",  ".*_cache", ".triton",      ".nv",      ".keras", "torchinductor_*",
    ".git",        ".config", ".aws",     ".azure",       ".docker",  ".kube",  ".ssh",
    ".gnupg",      ".netrc",  ".kaggle",  ".huggingface", "krb5cc_*", ".nfs*",  ".git-credentials",
    ".locks",      "*.lock",  "*.lck",    "*.pid",        "LOCK"};

constexpr std::array kDatabaseSuffixes = {"-journal", "-wal", "-shm", ".wal"};

bool has_tools_name(const fs::path& part) {
  return std::ranges::any_of(kNames, [&](const char* name) { return fnmatch(name, part.c_str(), 0) == 0; });
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path whole = fs::weakly_canonical(path, ignored);
  return whole.has_filename() ? whole : whole.parent_path();
}

}  // namespace

ToolFiles::ToolFiles(fs::path working_folder, const std::vector<std::string>& command)
    : working_folder_(std::move(working_folder)) {
  for (const char* variable : kCacheVariables) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0' && !is_within(working_folder_, resolved(folder)))
      caches_.push_back(resolved(folder));
  }
  const char* own = std::getenv("TMPDIR");
  temporary_ = {resolved(own != nullptr && *own != '\0' ? own : "/tmp"), "/dev/shm", "/run"};

  const std::regex path_in_word(R"([^\s=,;'"<>]{0,2048}/[^\s=,;'"<>]{0,2048})");
  for (const std::string& word : command) {
    for (std::sregex_iterator match(word.begin(), word.end(), path_in_word), end; match != end; ++match) {
      const fs::path path = resolved(working_folder_ / match->str());
      if (std::ranges::none_of(temporary_, [&](const fs::path& root) { return is_within(root, path); }))
        named_.push_back(path);
    }
  }
}

bool ToolFiles::contains(const fs::path& path) const {
  const auto is_in_any = [&](const std::vector<fs::path>& folders) {
    return std::ranges::any_of(folders, [&](const fs::path& folder) { return is_within(path, folder); });
  };
  const bool is_here = is_within(path, working_folder_) && working_folder_.has_relative_path();
  if (is_in_any(caches_) || (!is_here && is_in_any(temporary_) && !is_in_any(named_))) return true;
  const auto is_side_file = [&](const char* suffix) { return path.native().ends_with(suffix); };
  // The working folder may itself lie in a cache.
  return std::ranges::any_of(path.lexically_relative(working_folder_), has_tools_name) ||
         std::ranges::any_of(kDatabaseSuffixes, is_side_file);
}

bool is_database_in_use(const fs::path& path) {
  return std::ranges::any_of(
      kDatabaseSuffixes, [&](const char* suffix) { return FileIdentity(path.native() + suffix).exists(); });
}

}  // namespace detcheck
