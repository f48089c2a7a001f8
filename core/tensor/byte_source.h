#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

namespace detcheck {

// Bytes of a known length, so that a reader can test what a header claims before it allocates.
// Errors give the cause alone: the caller names the file.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual uint64_t remaining() const = 0;
  virtual void read(void* target, size_t bytes) = 0;

  // Throws Error if fewer bytes remain. `what` names the part that needs them.
  void require(uint64_t bytes, const std::string& what) const;
  std::string read_text(uint64_t bytes, const std::string& what);
  uint64_t read_little_endian(size_t bytes, const std::string& what);
};

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class FileSource : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& path);

  uint64_t remaining() const override { return remaining_; }
  void read(void* target, size_t bytes) override;
  void skip(uint64_t bytes);

 private:
  std::unique_ptr<std::FILE, FileCloser> file_;
  uint64_t remaining_ = 0;
};

}  // namespace detcheck
