#pragma once

#include <vector>

#include "core/report/figures.h"

namespace detcheck {

// What was seen of each row in each step. Memory does not grow with the steps: columns are folded together,
// all but the few that follow the start of each kind of trouble.
class StepGrid {
 public:
  using Marks = uint8_t;
  static constexpr Marks kSeen = 1;
  static constexpr Marks kSame = 2;
  static constexpr Marks kDiffers = 4;
  static constexpr Marks kVaries = 8;  // On identical inputs.
  static constexpr Marks kInf = 16;
  static constexpr Marks kNan = 32;
  static constexpr Marks kAmiss = kDiffers | kVaries | kInf | kNan;

  // `lasts` is for a parameter: trouble that reaches one starts anew, even if masks have shown it before.
  // Steps may come in any order, but none before the first.
  void mark(size_t row, int64_t step, Marks marks, bool lasts = false);
  // Folds the latest columns as far as the others.
  void finish();

  const std::vector<StepMap::Column>& columns() const { return columns_; }
  Marks at(size_t row, size_t column) const;

 private:
  void make_room();
  void fold(size_t spared_at_end);
  bool is_spared(const StepMap::Column& column) const;

  std::vector<StepMap::Column> columns_;
  std::vector<std::vector<Marks>> rows_;  // Each may lack its last cells.
  std::vector<int64_t> starts_;
  std::array<Marks, 2> started_{};
  int64_t width_ = 1;  // The most steps in a column.
};

// A letter of StepMap::kLetters.
char letter_of(StepGrid::Marks marks);

}  // namespace detcheck
