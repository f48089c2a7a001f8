#include <fmt/format.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <unordered_map>

#include "core/base/write_file.h"
#include "probes/trace/records.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_format.h"

namespace detcheck {

using trace_format::Extent;
using trace_format::Tag;

struct TraceWriter::State {
  static constexpr size_t kChunkSize = 1 << 20;

  explicit State(const std::filesystem::path& target) : path(target), draft(target) {}

  void write_chunk(Extent extent) {
    const std::string& bytes = records.bytes();
    frame.resize(ZSTD_compressBound(bytes.size()));
    const size_t stored =
        ZSTD_compress2(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size());
    if (ZSTD_isError(stored) != 0) throw Error(ZSTD_getErrorName(stored));
    trace_format::ChunkHeader header{static_cast<uint32_t>(stored), static_cast<uint32_t>(bytes.size()),
                                     extent};
    header.check = header.expected_check();
    file.write(reinterpret_cast<const char*>(&header), sizeof header).write(frame.data(), stored);
    flush();
    records.clear();
    step_is_open = extent == Extent::PartOfStep;
    if (!draft.replaces() || (has_ended_step && !step_is_open)) draft.commit();
  }

  void flush() {
    if (!file.flush()) throw Error(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
  }

  void write_outcome(const Outcome& outcome, Extent extent) {
    records.put(Tag::Outcome);
    put_outcome(records, outcome);
    write_chunk(extent);
  }

  uint32_t number_of(const Site* site) {
    if (site == nullptr) return 0;
    const auto [entry, is_new] = sites.try_emplace(site, sites.size() + 1);
    if (is_new) {
      records.put(Tag::Site);
      put_site(records, *site);
    }
    return entry->second;
  }

  std::filesystem::path path;
  Draft draft;
  std::ofstream file;
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context{ZSTD_createCCtx(), ZSTD_freeCCtx};
  ByteWriter records;
  std::string frame;
  std::unordered_map<const Site*, uint32_t> sites;
  int64_t step = 0;
  bool step_is_open = false;
  bool has_ended_step = false;
  int last_stream = 0;
};

TraceWriter::TraceWriter(const std::filesystem::path& path) : state_(std::make_unique<State>(path)) {
  ZSTD_CCtx_setParameter(state_->context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(state_->context.get(), ZSTD_c_checksumFlag, 1);
  state_->file.open(state_->draft.path(), std::ios::binary | std::ios::app);
  state_->file << trace_format::kMagic;
  state_->file.write(reinterpret_cast<const char*>(&trace_format::kVersion), sizeof trace_format::kVersion);
  state_->flush();
}

TraceWriter::~TraceWriter() = default;

void TraceWriter::begin(const Outcome& outcome) { state_->write_outcome(outcome, Extent::WholeSteps); }

void TraceWriter::write(const Event& event) {
  State& state = *state_;
  // A stream that has finished leaves a step without its StepEnd.
  if (event.step > state.step && state.step_is_open) state.write_chunk(Extent::WholeSteps);
  state.step = std::max(state.step, event.step);
  state.step_is_open = true;
  state.has_ended_step = state.has_ended_step || event.as<StepEnd>() != nullptr;
  state.last_stream = std::max(state.last_stream, event.stream.number());

  put_event(state.records, event, [&](const Site* site) { return state.number_of(site); });
  if (event.as<StepEnd>() != nullptr && event.stream.number() == state.last_stream) {
    state.write_chunk(Extent::WholeSteps);
  } else if (state.records.bytes().size() >= State::kChunkSize) {
    state.write_chunk(Extent::PartOfStep);
  }
}

void TraceWriter::finish(const Outcome& outcome) { state_->write_outcome(outcome, Extent::WholeRun); }

}  // namespace detcheck
