#include "probes/live/spool.h"

#include <zstd.h>

#include "probes/live/codec.h"

namespace detcheck {

Spool::Spool(const std::filesystem::path& folder, const Process& process)
    : file_(folder / "spool", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary),
      process_(process.number()),
      sites_(process.sites()) {
  remove(folder / "spool");
}

void Spool::write(std::string_view message) {
  constexpr size_t kFrameSize = 1 << 20;
  const uint64_t size = message.size();
  unwritten_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
  if (unwritten_.size() >= kFrameSize) flush();
}

void Spool::flush() {
  std::string frame(ZSTD_compressBound(unwritten_.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), unwritten_.data(), unwritten_.size(), 1);
  frames_.push_back({file_.seekp(0, std::ios::end).tellp(), size});
  checked(file_.write(frame.data(), static_cast<std::streamsize>(size)).flush() ? 0 : -1,
          "keep the run's events");
  unwritten_.clear();
}

Event* Spool::Reader::next() {
  if (untaken_.empty()) {
    if (frames_read_ == spool_.frames_.size() && !spool_.unwritten_.empty()) spool_.flush();
    if (frames_read_ == spool_.frames_.size()) return nullptr;
    const auto [start, size] = spool_.frames_[frames_read_++];
    std::string stored(size, '\0');
    checked(spool_.file_.seekg(start).read(stored.data(), std::ssize(stored)) ? 0 : -1,
            "read the run's events");
    frame_.resize(ZSTD_getFrameContentSize(stored.data(), size));
    ZSTD_decompress(frame_.data(), frame_.size(), stored.data(), size);
    untaken_ = frame_;
  }
  auto message =
      protocol::Decoder(*protocol::take_message(untaken_), *spool_.sites_).taken<protocol::Message>();
  return &(event_ = protocol::event_of(std::get<protocol::Observed>(std::move(message)), spool_.process_));
}

}  // namespace detcheck
