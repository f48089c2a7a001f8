#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace detcheck {

// A file that is written under another name, so that an older one at its path stays whole until `commit`.
// That one's permissions are kept. A pipe or a device is written in place.
class Draft {
 public:
  // Makes the folder if need be.
  explicit Draft(std::filesystem::path path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // Open it for appending, since it may be a stream that holds something already.
  const std::filesystem::path& path() const { return draft_; }
  bool replaces() const { return replaces_; }
  // A file that is open can be written on. Throws Error as "path: the cause".
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  bool replaces_ = false;
  bool is_pending_ = false;
};

// Writes it as a draft. Throws Error as "path: the cause".
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

// Whether a file is there that is not empty, and that writing would replace.
bool would_replace_content(const std::filesystem::path& path);

// Throws as `write_file` would, as far as that can be known without writing.
void require_writable(const std::filesystem::path& path);
void require_writable_folder(const std::filesystem::path& folder);

// Removes the latest draft. A signal handler may call it.
void discard_draft();

}  // namespace detcheck
