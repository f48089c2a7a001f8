#include "cli/listings.h"

#include <charconv>
#include <filesystem>
#include <fstream>

namespace detcheck {
namespace {

namespace fs = std::filesystem;

constexpr int kContext = 3;
constexpr size_t kLongestLine = 240;
constexpr int kMostListings = 100;

// Cuts between characters.
std::string shortened(std::string line) {
  if (line.ends_with('\r')) line.pop_back();
  if (line.size() <= kLongestLine) return line;
  size_t end = kLongestLine;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xc0U) == 0x80) --end;
  return line.substr(0, end) + "…";
}

std::optional<Listing> listing_of(const fs::path& path, int marked) {
  std::error_code missing;
  if (marked < 1 || !fs::is_regular_file(path, missing)) return std::nullopt;
  Listing listing{.first = std::max(1, marked - kContext), .marked = marked};
  std::ifstream file(path);
  int number = 0;
  for (std::string line; number - kContext < marked && std::getline(file, line);) {
    if (++number >= listing.first) listing.lines.push_back(shortened(line));
  }
  return number >= marked ? std::optional(listing) : std::nullopt;
}

// A node's `source` may name any file, and a report gets published, so a model quotes only itself.
fs::path file_named(const std::string& name, const Arguments& check) {
  if (!check.program.empty()) return name;
  const bool is_model = check.command != "diff" && fs::path(check.files.front()).filename() == name;
  return is_model ? check.files.front() : "";
}

}  // namespace

void add_listings(Report& report, const Arguments& check) {
  int left = kMostListings;
  for (Finding& finding : report.findings) {
    const std::string& source = finding.site.source;
    const size_t colon = source.rfind(':');
    if (colon == std::string::npos || left-- <= 0) continue;
    int line = 0;
    std::from_chars(source.data() + colon + 1, source.data() + source.size(), line);
    finding.listing = listing_of(file_named(source.substr(0, colon), check), line);
  }
}

}  // namespace detcheck
