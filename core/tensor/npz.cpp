// A .npz file is a zip archive with a .npy file for each key.

#include <fmt/format.h>
#include <zip.h>

#include "core/base/error.h"
#include "core/tensor/file_readers.h"

namespace detcheck {
namespace {

using Archive = std::shared_ptr<zip_t>;

Archive open_archive(const std::filesystem::path& path) {
  const FileSource readable(path);  // Says why a file cannot be opened, as for the other formats.
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw Error(fmt::format("the file is truncated, or is not a .npz file ({})", cause));
}

class MemberSource : public ByteSource {
 public:
  MemberSource(zip_t* archive, uint64_t index) : file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    zip_stat_t status;
    if (!file_ || zip_stat_index(archive, index, 0, &status) != 0) throw Error(zip_strerror(archive));
    remaining_ = status.size;
  }

  uint64_t remaining() const override { return remaining_; }

  void read(void* target, size_t bytes) override {
    for (size_t done = 0; done < bytes;) {
      const size_t count = read_some(static_cast<char*>(target) + done, bytes - done);
      if (count == 0) throw Error("the archive is damaged: its data ends early");
      done += count;
    }
    remaining_ -= bytes;
    // libzip compares the checksum only when it is asked to read past the end.
    char extra = 0;
    if (remaining_ == 0 && read_some(&extra, 1) != 0)
      throw Error("the archive is damaged: its data is longer than it says");
  }

 private:
  size_t read_some(char* target, size_t bytes) {
    const zip_int64_t count = zip_fread(file_.get(), target, bytes);
    if (count < 0) throw Error(fmt::format("the archive is damaged: {}", zip_file_strerror(file_.get())));
    return count;
  }

  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
  uint64_t remaining_ = 0;
};

struct Members {
  std::vector<std::string> keys;
  std::vector<uint64_t> indices;
};

Members members_of(const Archive& archive) {
  constexpr std::string_view kSuffix = ".npy";
  Members members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* stored_name = zip_get_name(archive.get(), index, 0);
    const std::string_view name = stored_name != nullptr ? stored_name : "";
    if (!name.ends_with(kSuffix)) continue;
    members.keys.emplace_back(name.substr(0, name.size() - kSuffix.size()));
    members.indices.push_back(index);
  }
  return members;
}

}  // namespace

Tensor read_npz(const std::filesystem::path& path, const std::string& key) {
  const Archive archive = open_archive(path);
  const auto [keys, indices] = members_of(archive);
  const size_t position = position_of_key(key, keys);
  try {
    MemberSource member(archive.get(), indices[position]);
    return read_npy(member);
  } catch (const Error& error) {
    throw Error(fmt::format("`{}`: {}", keys[position], error.what()));
  }
}

Checkpoint list_npz(const std::filesystem::path& path) {
  const Archive archive = open_archive(path);
  const auto [keys, indices] = members_of(archive);
  Checkpoint checkpoint;
  for (size_t i = 0; i < keys.size(); ++i) {
    try {
      const auto open = [archive, index = indices[i]] {
        return std::make_unique<MemberSource>(archive.get(), index);
      };
      if (!checkpoint.tensors.emplace(keys[i], list_npy(open)).second)
        throw Error("more than one tensor has this name");
    } catch (const Error& error) {
      throw Error(fmt::format("`{}`: {}", keys[i], error.what()));
    }
  }
  return checkpoint;
}

}  // namespace detcheck
