#include "probes/checks/figures/step_grid.h"

#include <algorithm>
#include <utility>

namespace detcheck {
namespace {

constexpr size_t kMostColumns = 100;
constexpr size_t kRoomAfterFolding = 10;
// Six starts at most: three kinds of trouble, in parameters and elsewhere.
constexpr int64_t kSparedAfterStart = 6;
// Two runs that are compared are read a step or two apart.
constexpr size_t kSparedAtEnd = 4;

}  // namespace

void StepGrid::mark(size_t row, int64_t step, Marks marks, bool lasts) {
  if (step < (columns_.empty() ? 0 : columns_.front().first)) return;
  const Marks trouble = (marks & (kInf | kNan)) | ((marks & (kDiffers | kVaries)) != 0 ? kDiffers : 0);
  if (Marks& started = started_[lasts ? 1 : 0]; (trouble & ~started) != 0) {
    started |= trouble;
    starts_.push_back(step);
  }
  if (columns_.empty() || step > columns_.back().last) {
    if (columns_.size() == kMostColumns) make_room();
    columns_.push_back({step, step});
  }
  const auto column = step >= columns_.back().first
                          ? columns_.end() - 1
                          : std::ranges::lower_bound(columns_, step, {}, &StepMap::Column::last);
  column->first = std::min(column->first, step);
  const size_t position = column - columns_.begin();
  if (rows_.size() <= row) rows_.resize(row + 1);
  if (rows_[row].size() <= position) rows_[row].resize(position + 1);
  rows_[row][position] |= marks;
}

void StepGrid::make_room() {
  fold(kSparedAtEnd);
  while (columns_.size() + kRoomAfterFolding > kMostColumns) {
    width_ = width_ > INT64_MAX / 2 ? INT64_MAX : 2 * width_;
    fold(kSparedAtEnd);
  }
}

void StepGrid::finish() { fold(0); }

StepGrid::Marks StepGrid::at(size_t row, size_t column) const {
  return row < rows_.size() && column < rows_[row].size() ? rows_[row][column] : 0;
}

bool StepGrid::is_spared(const StepMap::Column& column) const {
  return std::ranges::any_of(starts_, [&](int64_t start) {
    return column.last >= start && column.first - start < kSparedAfterStart;
  });
}

void StepGrid::fold(size_t spared_at_end) {
  std::vector<StepMap::Column> folded;
  std::vector<size_t> destination;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const StepMap::Column& column = columns_[i];
    const bool joins = i > 0 && i + spared_at_end < columns_.size() &&
                       column.last - folded.back().first < width_ && !is_spared(column) &&
                       !is_spared(folded.back());
    if (!joins) folded.push_back(column);
    folded.back().last = column.last;
    destination.push_back(folded.size() - 1);
  }
  columns_ = std::move(folded);
  for (std::vector<Marks>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (destination[i] != i) row[destination[i]] |= std::exchange(row[i], 0);
    }
    row.resize(std::min(row.size(), columns_.size()));
  }
}

char letter_of(StepGrid::Marks marks) {
  const bool differs = (marks & (StepGrid::kDiffers | StepGrid::kVaries)) != 0;
  if ((marks & StepGrid::kNan) != 0) return differs ? 'N' : 'n';
  if ((marks & StepGrid::kInf) != 0) return differs ? 'I' : 'i';
  if (differs) return (marks & StepGrid::kVaries) != 0 ? 'v' : 'd';
  if ((marks & StepGrid::kSame) != 0) return '=';
  return marks != 0 ? '-' : '.';
}

}  // namespace detcheck
