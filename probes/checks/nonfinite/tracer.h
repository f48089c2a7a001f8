#pragma once

#include <map>
#include <unordered_map>

#include "core/events/target.h"
#include "probes/checks/nonfinite/blame.h"
#include "probes/checks/nonfinite/element_origins.h"

namespace detcheck {

// Follows every NaN and Inf through a run's ops, in memory that does not grow with its length.
class Tracer {
 public:
  void on_op(const Op& op, const Event& event, Inspector* inspector);
  void end_scope(const ScopeEnd& scope, int stream);
  // Whether it is a generated kernel of a region that is finite when it is run op by op.
  bool fails_only_compiled(const Site* site) const { return failing_kernels_.contains(site); }
  void release(uint64_t storage);
  void end_step(int stream, StepFate fate);

  // One for each chain behind the bad elements of a probed tensor.
  std::vector<Arrival> arrivals(const Probe& probe, const Event& event);
  // One for each op that has cast a NaN to an integer, with no tensor.
  std::vector<Arrival> casts() const;
  // Those whose integers have gone into a probed tensor.
  std::vector<Arrival> casts_behind(const Probe& probe, const Event& event) const;
  // The number by which Link::upstream knows the site's unit.
  int unit_of(const Site& site);

 private:
  struct Held {
    ElementOrigins origins;
    Link writer;  // The last op that wrote a bad element, as the link that carries it on.
  };

  // A value that the program has saved or turned into numbers. It keeps its origins if it comes back.
  struct GoneOut {
    std::vector<LinkPtr> links;
    Taint::Causes touched;
  };

  void note_gone_out(const TensorUse& tensor, const ElementOrigins& origins);
  Link link_at(const Event& event);
  ElementOrigins origins_of(const TensorUse& read, const Link& here);
  static void carry(Held& held);
  int note_cast(const TensorUse& read, Link here);

  std::unordered_map<uint64_t, Held> held_;
  std::map<int, std::shared_ptr<StepFate>> step_fates_;  // By stream.
  std::map<std::string, int> units_;
  std::map<int, LinkPtr> casts_;  // By the number under which `touched_` follows their integers.
  std::unordered_map<uint64_t, GoneOut> gone_out_;  // By fingerprint.
  LinkPtr last_nan_out_;
  std::map<int, std::set<const Site*>> kernels_in_scope_;  // Those that have written a NaN or Inf, by stream.
  std::set<const Site*> failing_kernels_;
  Taint touched_;
  int64_t events_ = 0;
};

}  // namespace detcheck
