#include <fmt/format.h>
#include <zstd.h>

#include <cerrno>
#include <fstream>

#include "core/base/text.h"
#include "probes/trace/records.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_format.h"

namespace detcheck {
namespace {

using trace_format::ChunkHeader;
using trace_format::Extent;
using trace_format::Tag;

class TraceRun : public Run {
 public:
  explicit TraceRun(const std::filesystem::path& path) : name_(path.string()), file_(path, std::ios::binary) {
    if (!file_) throw Error(fmt::format("cannot read {}: {}", name_, std::strerror(errno)));
    read_version();
    try {
      count_chunks();
      // The environment is there to be had before the first event.
      if (read_chunk() && chunk_.front() == static_cast<char>(Tag::Outcome)) take_record();
    } catch (const Error& error) {
      throw damaged(error);
    }
  }

  const Event* next() override {
    try {
      while (!records_.empty() || read_chunk()) {
        if (take_record()) return &event_;
      }
    } catch (const Error& error) {
      throw damaged(error);
    }
    return nullptr;
  }

  Outcome outcome() const override {
    Outcome outcome = outcome_;
    if (!finished_)
      outcome.failure = fmt::format("{} was cut short after {}", name_, counted(steps_, "step"));
    return outcome;
  }

 private:
  Error damaged(const Error& why) const { return Error{fmt::format("{} is damaged: {}", name_, why.what())}; }

  bool read(void* into, size_t size) { return static_cast<bool>(file_.read(static_cast<char*>(into), size)); }

  void read_version() {
    std::string magic(trace_format::kMagic.size(), '\0');
    if (!read(magic.data(), magic.size()) || magic != trace_format::kMagic ||
        !read(&version_, sizeof version_)) {
      throw Error(fmt::format("{} is not a detcheck trace", name_));
    }
    if (version_ < 1 || version_ > trace_format::kVersion) {
      throw Error(fmt::format("{} is a trace of version {}, and this detcheck reads versions 1 to {}", name_,
                              version_, trace_format::kVersion));
    }
  }

  // Finds the last chunk that ends a step from the headers alone, so that no event needs holding back.
  void count_chunks() {
    const std::streamoff first = file_.tellg();
    const std::streamoff end = file_.seekg(0, std::ios::end).tellg();
    std::streamoff at = first;
    ChunkHeader header;
    for (int64_t count = 1; !finished_ && file_.seekg(at) && read(&header, sizeof header); ++count) {
      if (header.check != header.expected_check()) throw Error("a chunk's header fails its checksum");
      at += static_cast<std::streamoff>(sizeof header + header.stored_size);
      if (at > end) break;
      if (header.extent != Extent::PartOfStep) chunks_left_ = count;
      finished_ = header.extent == Extent::WholeRun;
    }
    if (finished_ && at != end) throw Error("there are bytes after its end");
    file_.clear();
    file_.seekg(first);
  }

  // Passes over empty chunks. False if there is none left.
  bool read_chunk() {
    for (; records_.empty() && chunks_left_ > 0; --chunks_left_) {
      ChunkHeader header;
      read(&header, sizeof header);
      frame_.resize(header.stored_size);
      if (!read(frame_.data(), frame_.size())) throw Error("it shrank while it was being read");
      if (ZSTD_getFrameContentSize(frame_.data(), frame_.size()) != header.size)
        throw Error("a chunk is not of the size that its header gives");
      chunk_.resize(header.size);
      const size_t size =
          ZSTD_decompressDCtx(context_.get(), chunk_.data(), chunk_.size(), frame_.data(), frame_.size());
      if (size != chunk_.size()) throw Error("a chunk fails its checksum");
      records_ = ByteReader(chunk_);
    }
    return !records_.empty();
  }

  // True if it was an event.
  bool take_record() {
    const Tag tag = records_.take_enum(Tag::Outcome);
    if (tag == Tag::Site) {
      sites_.push_back(take_site(records_, version_));
    } else if (tag == Tag::Outcome) {
      outcome_ = take_outcome(records_, version_);
    } else {
      event_ = take_event(records_, sites_, version_);
      if (event_.as<StepEnd>() != nullptr && event_.step != last_ended_) {
        last_ended_ = event_.step;
        ++steps_;
      }
    }
    return tag == Tag::Event;
  }

  std::string name_;
  std::ifstream file_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  uint32_t version_ = 0;
  int64_t chunks_left_ = 0;
  bool finished_ = false;
  std::string frame_;
  std::string chunk_;
  ByteReader records_;

  std::vector<const Site*> sites_;
  Event event_;
  Outcome outcome_;
  std::optional<int64_t> last_ended_;
  int64_t steps_ = 0;
};

}  // namespace

bool is_trace(const std::filesystem::path& path) {
  std::string start(trace_format::kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == trace_format::kMagic;
}

std::unique_ptr<Run> open_trace(const std::filesystem::path& path) {
  return std::make_unique<TraceRun>(path);
}

}  // namespace detcheck
