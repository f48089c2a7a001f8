// The entry points of libFuzzer. A parser may accept its input or throw Error; all else is a finding.
#include <zstd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "core/base/error.h"
#include "core/base/folders.h"
#include "core/model/document.h"
#include "core/program/program.h"
#include "core/tensor/checkpoint.h"
#include "core/tensor/tensor_file.h"
#include "probes/checks/compare/diff.h"
#include "probes/trace/trace_format.h"
#include "reports/formats.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace detcheck {
namespace {

using Path = std::filesystem::path;
using trace_format::ChunkHeader;

void render(const Reports& reports) {
  text_report(reports, false);
  for (const auto format : {json_report, html_report, junit_report, markdown_report}) format(reports);
}

struct Parser {
  const char* file;
  void (*parse)(const Path& file);
};

const std::map<std::string, Parser> parsers = {
    {"model", {"model.json", [](const Path& file) { lower(ModelDocument::read(file).to_model()); }}},
    {"safetensors",
     {"tensors.safetensors",
      [](const Path& file) {
        Checkpoint checkpoint = open_checkpoint(file);
        checkpoint.join_shards();
        for (const auto& [name, tensor] : checkpoint.tensors) tensor.read();
        read_tensor_file({file});
      }}},
    {"npy", {"array.npy", [](const Path& file) { read_tensor_file({file}); }}},
    {"csv",
     {"table.csv",
      [](const Path& file) {
        read_tensor_file({.path = file, .columns = {"a", "b"}});
      }}},
    {"trace", {"run.trace", [](const Path& file) { render({diff_traces(file, file)}); }}},
    {"report", {"report.json", [](const Path& file) { render(read_reports(file)); }}},
};

const Parser& chosen_parser() { return parsers.at(std::getenv("DETCHECK_FUZZ_PARSER")); }

constexpr size_t kBeforeChunks = trace_format::kMagic.size() + sizeof trace_format::kVersion;

// Of the chunks that are whole and fit.
size_t unpack_records(std::string_view trace, std::vector<uint8_t>& records) {
  size_t size = 0;
  ChunkHeader header;
  for (size_t at = kBeforeChunks; at + sizeof header <= trace.size(); at += header.stored_size) {
    std::memcpy(&header, trace.data() + at, sizeof header);
    at += sizeof header;
    const std::string_view frame = trace.substr(at, header.stored_size);
    const size_t added =
        ZSTD_decompress(records.data() + size, records.size() - size, frame.data(), frame.size());
    if (ZSTD_isError(added) != 0) break;
    size += added;
  }
  return size;
}

// Changed bytes would only ever meet the checksums, so this changes the records and packs them again.
size_t mutate_records(uint8_t* trace, size_t size, size_t room) {
  constexpr size_t kBeforeFrame = kBeforeChunks + sizeof(ChunkHeader);
  if (size < kBeforeFrame) return 0;
  std::vector<uint8_t> records(room);
  size_t length = unpack_records({reinterpret_cast<const char*>(trace), size}, records);
  length = LLVMFuzzerMutate(records.data(), length, room);
  const size_t stored = ZSTD_compress(trace + kBeforeFrame, room - kBeforeFrame, records.data(), length, 1);
  if (ZSTD_isError(stored) != 0) return 0;
  ChunkHeader header{static_cast<uint32_t>(stored), static_cast<uint32_t>(length),
                     trace_format::Extent::WholeRun};
  header.check = header.expected_check();
  std::memcpy(trace + kBeforeChunks, &header, sizeof header);
  return kBeforeFrame + stored;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder folder;
  const Path file = folder.path() / chosen_parser().file;
  std::filesystem::remove(file);  // Truncating it would wait for the disk.
  std::ofstream(file, std::ios::binary).write(reinterpret_cast<const char*>(data), size);
  try {
    chosen_parser().parse(file);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  const bool is_trace = &chosen_parser() == &parsers.at("trace");
  return is_trace && seed % 8 != 0 ? mutate_records(data, size, room) : LLVMFuzzerMutate(data, size, room);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace detcheck
