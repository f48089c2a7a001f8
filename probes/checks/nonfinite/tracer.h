#pragma once

#include <map>
#include <unordered_map>

#include "core/runtime/target.h"
#include "probes/checks/nonfinite/blame.h"
#include "probes/checks/nonfinite/marks.h"

namespace detcheck {

// Follows every NaN and Inf through a run's ops, in memory that does not grow with its length.
class Tracer {
 public:
  void on_op(const Event& event, Inspector* inspector);
  void release(uint64_t storage);
  void end_step(const Event& event);

  // One for each chain behind the bad elements of a probed tensor.
  std::vector<Arrival> arrivals(const Event& probe);
  // The number by which Link::upstream knows the site's unit.
  int unit_of(const Site& site);

 private:
  struct Held {
    Marks marks;
    Link writer;  // The last op that wrote a bad element, as the link that carries it on.
  };

  Link link_at(const Event& event);
  Marks marks_of(const TensorUse& read, const Link& here);
  static void carry(Held& held);

  std::unordered_map<uint64_t, Held> held_;
  std::map<int, std::shared_ptr<bool>> step_skipped_;  // By stream.
  std::map<std::string, int> units_;
  Taint touched_;
  int64_t events_ = 0;
};

}  // namespace detcheck
