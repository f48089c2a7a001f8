#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/hash.h"

// A trace is its magic, its version and a list of chunks. A chunk is a header and one zstd frame of
// records, each of which starts with its tag.
namespace detcheck::trace_format {

constexpr std::string_view kMagic = "detcheck trace\n";
// Version 2 adds fields to the end of sites, ops, probes and outcomes.
constexpr uint32_t kVersion = 2;

enum class Tag : uint8_t { Site, Event, Outcome };

// What the chunks up to and including this one amount to.
enum class Extent : uint32_t { PartOfStep, WholeSteps, WholeRun };

struct ChunkHeader {
  uint32_t stored_size = 0;
  uint32_t size = 0;
  Extent extent = Extent::PartOfStep;
  uint32_t check = 0;  // Without it, a damaged size would look like a file that was cut short.

  uint32_t expected_check() const {
    return hash_combine(hash_combine(stored_size, size), static_cast<uint32_t>(extent));
  }
};

}  // namespace detcheck::trace_format
