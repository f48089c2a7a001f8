#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/events/event.h"

namespace detcheck {

// Follows the sizes of the loss and of the weights, to tell a run that diverged from one that met a bad op.
class Growth {
 public:
  void on_probe(const Probe& probe, const Event& event);
  // Takes over the losses of a run that began earlier than this one will.
  void continue_from(const Growth& earlier) { losses_ = earlier.losses_; }

  // How they had grown up to this step, if by orders of magnitude; otherwise "".
  std::string before(int stream, int64_t step) const;

 private:
  struct Point {
    int64_t step = 0;
    double size = 0;
  };
  // It starts with the first point, and holds each later one that is ten times the last.
  using Records = std::vector<Point>;

  static void add(Records& records, Point point);
  static std::string in_words(std::string_view what, const Records& records, int64_t step);

  std::map<int, Records> losses_;
  std::map<int, Records> weights_;
};

}  // namespace detcheck
