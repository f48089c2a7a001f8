#include "probes/checks/nonfinite/tracer.h"

#include <algorithm>

#include "probes/checks/nonfinite/attribution.h"

namespace detcheck {

namespace {

using Kind = Link::Kind;

// The operand, if the op is such a cast. An Inf is often cast on purpose, and then not selected.
const TensorUse* nan_cast_to_integer(const Op& op) {
  if (op.reads.empty() || op.reads[0].digest.nans == 0 || op.writes.empty() || !op.writes[0].holds_integers())
    return nullptr;
  return op.site->common_kernel == "cast" ? op.reads.data() : nullptr;
}

// Tells the Infs among these origins what an op does with them.
void note_use(const Op& op, const ElementOrigins& origins, bool is_first_operand, bool passes_them_on) {
  constexpr std::array kSoftmaxes = {"softmax", "logsoftmax", "attention", "logsumexp",
                                     "softmaxcrossentropyloss"};
  constexpr std::array kMoves = {"add",       "addbias", "addmatmul", "cast",      "concat",
                                 "div",       "expand",  "gather",    "identity",  "overwrite",
                                 "reshape",   "slice",   "stack",     "sub",       "tile",
                                 "transpose", "tril",    "triu",      "unsqueeze", "where"};
  constexpr std::array kApplications = {"add", "addbias", "addmatmul", "where"};
  constexpr std::array kSums = {"conv", "matmul", "matvec", "mean", "std", "sum", "var"};
  const std::string& name = op.site->common_kernel;
  const bool is_moved =
      std::ranges::count(kMoves, name) > 0 && (is_first_operand || (name != "sub" && name != "div"));
  for (const LinkPtr& link : origins.links()) {
    InfUse* use = chain_of(*link).front()->use.get();
    if (use == nullptr || link->nan || use->masks) continue;
    use->masks =
        !use->is_computed_with &&
        std::ranges::count(kSoftmaxes, name) + std::ranges::count(kSoftmaxes, op.site->common_op) > 0;
    use->is_applied = use->is_applied || std::ranges::count(kApplications, name) > 0;
    use->is_presumed = use->is_presumed && (use->is_applied || std::ranges::count(kSums, name) == 0);
    use->is_computed_with = use->is_computed_with || (passes_them_on && !is_moved);
  }
}

}  // namespace

void Tracer::on_op(const Op& op, const Event& event, Inspector* inspector) {
  const auto is_bad = [](const TensorUse& use) { return !use.digest.finite(); };
  const bool wrote_bad = std::ranges::any_of(op.writes, is_bad);
  const TensorUse* cast_nan = nan_cast_to_integer(op);
  if (!wrote_bad && cast_nan == nullptr && held_.empty() && touched_.empty()) return;

  Taint::Causes touched;
  for (const TensorUse& read : op.reads) {
    touched = Taint::joined(touched, touched_.of(read.storage));
    if (const auto held = held_.find(read.storage); held != held_.end() && read.digest.infs > 0)
      note_use(op, held->second.origins, &read == op.reads.data(), wrote_bad);
  }
  if (cast_nan != nullptr)
    touched = Taint::joined(touched, Taint::only(note_cast(*cast_nan, link_at(event))));
  std::vector<ElementOrigins> written(op.writes.size());
  Link here;
  if (wrote_bad) {
    here = link_at(event);
    here.upstream = touched;
    if (op.site->is_generated) kernels_in_scope_[event.stream.number()].insert(op.site);
    std::vector<ElementOrigins> reads;
    reads.reserve(op.reads.size());
    for (const TensorUse& read : op.reads)
      reads.push_back(is_bad(read) ? origins_of(read, here) : ElementOrigins());
    const bool comes_in = op.site->origin == Origin::Data && op.writes.size() == 1;
    const auto known = comes_in ? gone_out_.find(op.writes[0].digest.fingerprint) : gone_out_.end();
    if (known == gone_out_.end()) {
      written = attribute(op, reads, here, inspector);
    } else {
      for (const LinkPtr& link : known->second.links) written[0].add_everywhere(link);
      touched = known->second.touched;
    }
  }

  for (size_t i = 0; i < written.size(); ++i) {
    const TensorUse& write = op.writes[i];
    Taint::Causes causes = touched;
    if (std::ranges::any_of(written[i].links(), [&](const LinkPtr& link) {
          return link->order == here.order && !link->is_mask();
        })) {
      causes = Taint::joined(causes, Taint::only(unit_of(*op.site)));
    }
    touched_.write(write.storage, write.whole, causes);
    if (is_bad(write)) {
      Held& held = held_[write.storage];
      held.origins.write_view(write, written[i]);
      held.writer = here;
    } else if (write.whole) {
      held_.erase(write.storage);
    }
  }
}

void Tracer::end_scope(const ScopeEnd& scope, int stream) {
  const auto kernels = kernels_in_scope_.extract(stream);
  if (kernels && scope.call.differs_on_other_side()) failing_kernels_.merge(kernels.mapped());
}

void Tracer::release(uint64_t storage) {
  held_.erase(storage);
  touched_.release(storage);
}

void Tracer::end_step(int stream, StepFate fate) {
  if (const auto open = step_fates_.extract(stream)) *open.mapped() = fate;
}

int Tracer::note_cast(const TensorUse& read, Link here) {
  const int number = unit_of({.unit = "the cast of " + here.site->unit});
  if (casts_.contains(number)) return number;
  const ElementOrigins origins = origins_of(read, here);
  here.kind = Kind::NanToInteger;
  here.nan = true;
  here.count = read.digest.nans;
  here.previous = *std::ranges::find_if(origins.links(), &Link::nan);
  casts_[number] = std::make_shared<const Link>(std::move(here));
  return number;
}

std::vector<Arrival> Tracer::casts() const {
  std::vector<Arrival> arrivals;
  for (const auto& [number, link] : casts_)
    arrivals.push_back({link, *link, Part::Result, "", link->step, Severity::Warning});
  return arrivals;
}

std::vector<Arrival> Tracer::casts_behind(const Probe& probe, const Event& event) const {
  std::vector<Arrival> arrivals;
  const Taint::Causes causes = casts_.empty() ? nullptr : touched_.of(probe.tensor.storage);
  for (const auto& [number, link] : casts_) {
    if (causes && std::ranges::binary_search(*causes, number))
      arrivals.push_back({link, *link, probe.part, probe.name, event.step});
  }
  return arrivals;
}

std::vector<Arrival> Tracer::arrivals(const Probe& probe, const Event& event) {
  const TensorUse& tensor = probe.tensor;
  ElementOrigins origins = origins_of(tensor, link_at(event));
  if (origins.links().empty()) return {};
  const auto held = held_.find(tensor.storage);
  const Link& first = *origins.links().front();
  const bool has_just_come_in =
      held != held_.end() && first.kind == Kind::Data && held->second.writer.order == first.order;
  if (probe.found == Found::Saved && has_just_come_in && first.nan && last_nan_out_) {
    // Arrays and lists are put together out of sight.
    Link guess = *last_nan_out_;
    guess.tested = false;
    origins = {};
    origins.add_everywhere(std::make_shared<const Link>(std::move(guess)));
  } else if (probe.found == Found::Saved || probe.found == Found::Logged) {
    note_gone_out(tensor, origins);
  }
  std::vector<Arrival> arrivals;
  for (const LinkPtr& link : origins.links()) {
    if (link->nan && tensor.digest.nans == 0 && origins.links().size() > 1) continue;
    arrivals.push_back(
        {link, held != held_.end() ? held->second.writer : Link(), probe.part, probe.name, event.step});
  }
  return arrivals;
}

void Tracer::note_gone_out(const TensorUse& tensor, const ElementOrigins& origins) {
  constexpr size_t kMostKept = 1 << 14;
  if (gone_out_.size() == kMostKept) gone_out_.clear();
  gone_out_[tensor.digest.fingerprint] = {origins.links(), touched_.of(tensor.storage)};
  const auto nan = std::ranges::find_if(origins.links(), &Link::nan);
  if (nan != origins.links().end() && (*nan)->site != nullptr) last_nan_out_ = *nan;
}

int Tracer::unit_of(const Site& site) { return units_.emplace(site.unit, units_.size()).first->second; }

Link Tracer::link_at(const Event& event) {
  std::shared_ptr<StepFate>& fate = step_fates_[event.stream.number()];
  if (!fate) fate = std::make_shared<StepFate>();
  return {.kind = Kind::Carry,
          .site = event.op() != nullptr ? event.op()->site : nullptr,
          .step = event.step,
          .stream = event.stream.number(),
          .order = ++events_,
          .step_fate = fate};
}

ElementOrigins Tracer::origins_of(const TensorUse& read, const Link& here) {
  ElementOrigins origins;
  if (const auto held = held_.find(read.storage); held != held_.end()) {
    if (held->second.writer.step < here.step) carry(held->second);
    origins = held->second.origins.of_view(read);
  }
  const bool has_no_origin = origins.links().empty();
  for (const bool nan : {false, true}) {
    const int64_t count = nan ? read.digest.nans : read.digest.infs;
    const bool explained = nan ? std::ranges::any_of(origins.links(), &Link::nan) : !has_no_origin;
    if (count == 0 || explained) continue;
    Link source = here;
    source.kind = read.literal ? Kind::Constant : Kind::Unknown;
    source.nan = nan;
    source.count = count;
    origins.add_everywhere(std::make_shared<const Link>(std::move(source)));
  }
  return origins;
}

// A value that goes round a loop of steps passes each write once, so chains stay short.
void Tracer::carry(Held& held) {
  for (size_t i = 0; i < held.origins.links().size(); ++i) {
    const LinkPtr last = held.origins.links()[i];
    if (std::ranges::count(chain_of(*last), held.writer.site, &Link::site) > 0) continue;
    Link carried = held.writer;
    carried.nan = last->nan;
    carried.previous = last;
    held.origins.replace(i, std::make_shared<const Link>(std::move(carried)));
  }
}

}  // namespace detcheck
