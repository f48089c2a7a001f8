#include "core/tensor/byte_source.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "core/base/error.h"

namespace detcheck {

void ByteSource::require(uint64_t bytes, const std::string& what) const {
  if (bytes > remaining()) {
    throw Error(fmt::format("the file is truncated: {} needs {} bytes, and it has {} left", what, bytes,
                            remaining()));
  }
}

std::string ByteSource::read_text(uint64_t bytes, const std::string& what) {
  require(bytes, what);
  std::string text(bytes, '\0');
  read(text.data(), text.size());
  return text;
}

uint64_t ByteSource::read_little_endian(size_t bytes, const std::string& what) {
  const std::string text = read_text(bytes, what);
  uint64_t number = 0;
  for (size_t i = bytes; i-- > 0;) number = number << 8 | static_cast<unsigned char>(text[i]);
  return number;
}

FileSource::FileSource(const std::filesystem::path& path) {
  std::error_code error;
  remaining_ = std::filesystem::file_size(path, error);
  if (error) throw Error("cannot read the file: " + error.message());
  file_.reset(std::fopen(path.c_str(), "rb"));
  if (!file_) throw Error(fmt::format("cannot read the file: {}", std::strerror(errno)));
}

void FileSource::read(void* target, size_t bytes) {
  if (std::fread(target, 1, bytes, file_.get()) != bytes) {
    throw Error(fmt::format("cannot read the file: {}",
                            std::ferror(file_.get()) != 0 ? std::strerror(errno) : "it ended early"));
  }
  remaining_ -= bytes;
}

void FileSource::skip(uint64_t bytes) {
  if (fseeko(file_.get(), static_cast<off_t>(bytes), SEEK_CUR) != 0) {
    throw Error(fmt::format("cannot read the file: {}", std::strerror(errno)));
  }
  remaining_ -= bytes;
}

}  // namespace detcheck
