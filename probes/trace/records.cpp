#include "probes/trace/records.h"
#include "probes/trace/trace_format.h"

namespace detcheck {
namespace {

constexpr uint8_t kNoDType = 255;
constexpr uint8_t kOtherInteger = 254;

// The first is the lowest bit.
uint8_t bits_of(std::initializer_list<bool> flags) {
  unsigned bits = 0;
  unsigned place = 0;
  for (const bool flag : flags) bits |= static_cast<unsigned>(flag) << place++;
  return bits;
}

template <class... Bool>
void take_bits(ByteReader& in, Bool&... flags) {
  unsigned bits = in.take<uint8_t>();
  ((flags = (bits & 1U) != 0, bits >>= 1U), ...);
}

// The checks add these up, so one that no run can reach would overflow.
int64_t take_tally(ByteReader& in) {
  constexpr int64_t kMost = int64_t{1} << 48;
  const auto tally = in.take<int64_t>();
  if (tally < 0 || tally > kMost) throw Error("a count of elements is out of range");
  return tally;
}

void put_use(ByteWriter& out, const TensorUse& use) {
  out.put(use.storage, bits_of({use.whole, use.literal}), use.offset,
          use.dtype              ? static_cast<uint8_t>(*use.dtype)
          : use.holds_integers() ? kOtherInteger
                                 : kNoDType);
  out.put_numbers(use.shape);
  out.put_numbers(use.strides);
  out.put(use.digest.fingerprint, use.digest.nans, use.digest.infs);
}

void take_use(ByteReader& in, TensorUse& use) {
  use.storage = in.take<uint64_t>();
  take_bits(in, use.whole, use.literal);
  use.offset = in.take<int64_t>();
  const auto dtype = in.take<uint8_t>();
  use.dtype = dtype < kDTypeNames.size() ? std::optional(static_cast<DType>(dtype)) : std::nullopt;
  use.other_type = dtype == kOtherInteger ? OtherType::Integer : OtherType::None;
  in.take_numbers(use.shape);
  in.take_numbers(use.strides);
  if (!use.strides.empty() && use.strides.size() != use.shape.size()) {
    throw Error("a tensor's strides do not fit its shape");
  }
  use.digest = {in.take<uint64_t>(), take_tally(in), take_tally(in)};
}

void put_variation(ByteWriter& out, const Variation& variation) {
  const Difference& gap = variation.difference;
  out.put(variation.evidence, variation.distinct, gap.differing, gap.total, gap.dtype);
  out.put_numbers(gap.worst);
  out.put(gap.first, gap.second, gap.ulps);
  out.put_numbers(gap.histogram);
  out.put(static_cast<uint32_t>(gap.widest.size()));
  for (const ElementGap& element : gap.widest) {
    out.put_numbers(element.element);
    out.put(element.first, element.second, element.ulps);
  }
}

Variation take_variation(ByteReader& in) {
  Variation variation{in.take_enum(Evidence::Provoked),
                      in.take<int>(),
                      {in.take<int64_t>(), in.take<int64_t>(), in.take_enum(DType::Bool)}};
  Difference& gap = variation.difference;
  in.take_numbers(gap.worst);
  gap.first = in.take<double>();
  gap.second = in.take<double>();
  gap.ulps = in.take<int64_t>();
  in.take_numbers(gap.histogram);
  for (size_t left = in.take_count(); left > 0; --left) {
    Shape element;
    in.take_numbers(element);
    gap.widest.push_back({element, in.take<double>(), in.take<double>(), in.take<int64_t>()});
  }
  return variation;
}

// Version 1 has one layout for every kind of event.
struct Record {
  enum class Kind : uint8_t { Op, Probe, StepEnd, Release, Invalid, Unseen };

  Kind kind = Kind::Op;
  Op op;  // Its reads also hold the tensor of a probe or a release.
  std::string text;
  Phase phase = Phase::Update;
  Part part = Part::Parameter;
  bool is_replicated = false;
  bool is_skipped = false;  // Of a probe: it is an abandoned loss.
  bool only_accumulates = false;
  int thread = 0;  // Of a probe: its replica.
  double value = 0;
  double seconds = 0;
};

std::optional<Record> record_of(const Event& event) {
  using Kind = Record::Kind;
  if (const Op* op = event.op())
    return Record{.op = *op, .phase = op->site->phase, .thread = event.stream.thread};
  if (const auto* probe = event.as<Probe>()) {
    const Op op{.reads = {probe->tensor}, .arguments = probe->has_stable_name ? hash_text(probe->name) : 0};
    return Record{Kind::Probe,  op,          probe->name,
                  probe->phase, probe->part, probe->replica || probe->is_averaged,
                  false,        false,       probe->replica.value_or(0),
                  probe->value};
  }
  if (const auto* loss = event.as<AbandonedLoss>())
    return Record{Kind::Probe, {.reads = {loss->tensor}}, "loss", Phase::Forward, Part::Loss, false, true};
  if (const auto* end = event.as<StepEnd>()) {
    return Record{.kind = Kind::StepEnd,
                  .op = {.generator = end->generator},
                  .is_skipped = end->update != StepEnd::Update::Made,
                  .only_accumulates = end->update == StepEnd::Update::NotDue,
                  .seconds = end->seconds};
  }
  if (const auto* release = event.as<Release>())
    return Record{Kind::Release, {.reads = {{release->storage}}}};
  if (const auto* invalid = event.as<Invalid>())
    return Record{Kind::Invalid, {invalid->site}, invalid->cause};
  if (const auto* unseen = event.as<Unseen>()) return Record{Kind::Unseen, {}, unseen->what};
  return std::nullopt;
}

Event::What what_of(Record record) {
  using Kind = Record::Kind;
  using enum StepEnd::Update;
  Op& op = record.op;
  if ((record.kind == Kind::Op || record.kind == Kind::Invalid) && op.site == nullptr)
    throw Error("an op has no site");
  if ((record.kind == Kind::Probe || record.kind == Kind::Release) && op.reads.empty())
    throw Error("an event lacks its tensor");
  if (record.kind == Kind::Op) return std::move(op);
  if (record.kind == Kind::Release) return Release{op.reads[0].storage};
  if (record.kind == Kind::Invalid) return Invalid{op.site, record.text};
  if (record.kind == Kind::Unseen) return Unseen{record.text};
  if (record.kind == Kind::StepEnd)
    return StepEnd{record.only_accumulates ? NotDue
                   : record.is_skipped     ? Skipped
                                           : Made,
                   op.generator, record.seconds};
  if (record.is_skipped) return AbandonedLoss{op.reads[0]};
  const bool is_averaged = record.is_replicated && record.part == Part::Loss;
  const auto replica = record.is_replicated && !is_averaged ? std::optional(record.thread) : std::nullopt;
  return Probe{record.text,  op.reads[0], record.part, record.phase,
               record.value, replica,     is_averaged, op.arguments != 0};
}

void put_additions(ByteWriter& out, const Event& event) {
  if (const Op* op = event.op()) {
    out.put(bits_of({op->has_nan_argument, op->recomputes}));
  } else if (const auto* probe = event.as<Probe>()) {
    out.put(probe->found, probe->sharing, probe->made_as, bits_of({probe->is_compared, probe->is_frozen}));
  }
}

void take_additions(ByteReader& in, Event::What& what) {
  if (auto* op = std::get_if<Op>(&what)) {
    take_bits(in, op->has_nan_argument, op->recomputes);
  } else if (auto* probe = std::get_if<Probe>(&what)) {
    probe->found = in.take_enum(Found::Logged);
    probe->sharing = in.take_enum(Sharing::ByRankOnPurpose);
    probe->made_as = in.take<uint64_t>();
    take_bits(in, probe->is_compared, probe->is_frozen);
  }
}

void put_ranks(ByteWriter& out, const Ranks& ranks) {
  out.put_text(ranks.job);
  out.put(ranks.count, static_cast<uint32_t>(ranks.seen.size()));
  for (const int rank : ranks.seen) {
    out.put(rank);
    out.put_text(ranks.hosts.contains(rank) ? ranks.hosts.at(rank) : "");
  }
}

Ranks take_ranks(ByteReader& in) {
  Ranks ranks{.job = std::string(in.take_text())};
  ranks.count = in.take<int>();
  if (ranks.count < 1) throw Error("a job has no ranks");
  for (size_t left = in.take_count(); left > 0; --left) {
    const int rank = in.take<int>();
    ranks.seen.insert(rank);
    if (const std::string_view host = in.take_text(); !host.empty()) ranks.hosts[rank] = host;
  }
  return ranks;
}

std::set<std::string> take_set(ByteReader& in) {
  const std::vector<std::string> texts = in.take_texts();
  return {texts.begin(), texts.end()};
}

auto texts_of(auto& site) {
  return std::array{&site.node,     &site.op,     &site.kernel,   &site.source, &site.unit,
                    &site.identity, &site.module, &site.pin.kind, &site.note};
}

auto added_texts_of(auto& site) { return std::array{&site.pin.advice, &site.common_op, &site.common_kernel}; }

}  // namespace

// A pin is kept by its id and its advice.
void put_site(ByteWriter& out, Site site) {
  site.pin.kind = site.pin.id();
  out.put(site.phase, site.origin, bits_of({site.allow_nonfinite, site.is_generated}));
  for (const std::string* text : texts_of(site)) out.put_text(*text);
  out.put_texts(site.stack);
  for (const std::string* text : added_texts_of(site)) out.put_text(*text);
}

const Site* take_site(ByteReader& in, uint32_t version) {
  Site site;
  site.phase = in.take_enum(Phase::Update);
  site.origin = in.take_enum(Origin::Received);
  take_bits(in, site.allow_nonfinite, site.is_generated);
  for (std::string* text : texts_of(site)) *text = in.take_text();
  site.stack = in.take_texts();
  for (std::string* text : added_texts_of(site)) *text = version > 1 ? in.take_text() : "";
  return intern(std::move(site));
}

void put_event(ByteWriter& out, const Event& event, const std::function<uint32_t(const Site*)>& number_of) {
  const std::optional<Record> record = record_of(event);
  if (!record) return;
  const Op& op = record->op;
  const uint32_t site = number_of(op.site);
  out.put(trace_format::Tag::Event, record->kind, record->phase, record->part,
          bits_of({op.has_infinite_argument, op.varies_elsewhere, op.differs_on_other_side(),
                   record->is_replicated, record->is_skipped,
                   op.other_side == Op::OtherSide::DiffersOnReferenceKernels, op.variation.has_value(),
                   record->only_accumulates}),
          event.stream.number(), record->thread, event.step, site, op.arguments, op.generator, op.replays,
          record->value, record->seconds, static_cast<uint32_t>(op.reads.size()),
          static_cast<uint32_t>(op.writes.size()));
  out.put_text(record->text);
  for (const TensorUse& use : op.reads) put_use(out, use);
  for (const TensorUse& use : op.writes) put_use(out, use);
  if (op.variation) put_variation(out, *op.variation);
  put_additions(out, event);
}

Event take_event(ByteReader& in, const std::vector<const Site*>& sites, uint32_t version) {
  Record record{.kind = in.take_enum(Record::Kind::Unseen),
                .phase = in.take_enum(Phase::Update),
                .part = in.take_enum(Part::State)};
  Op& op = record.op;
  bool differs = false;
  bool are_reference = false;
  bool varied = false;
  take_bits(in, op.has_infinite_argument, op.varies_elsewhere, differs, record.is_replicated,
            record.is_skipped, are_reference, varied, record.only_accumulates);
  if (differs)
    op.other_side = are_reference ? Op::OtherSide::DiffersOnReferenceKernels : Op::OtherSide::Differs;
  const int stream = in.take<int>();
  record.thread = in.take<int>();
  const auto step = in.take<int64_t>();
  const auto site = in.take<uint32_t>();
  if (site > sites.size()) throw Error("an event names a site that was not given");
  op.site = site == 0 ? nullptr : sites[site - 1];
  op.arguments = in.take<uint64_t>();
  op.generator = in.take<uint64_t>();
  op.replays = in.take<int>();
  record.value = in.take<double>();
  record.seconds = in.take<double>();
  op.reads.resize(in.take_count());
  op.writes.resize(in.take_count());
  record.text = in.take_text();
  for (TensorUse& use : op.reads) take_use(in, use);
  for (TensorUse& use : op.writes) take_use(in, use);
  if (varied) op.variation = take_variation(in);
  Event event{
      {stream, record.kind == Record::Kind::Op ? record.thread : 0}, step, what_of(std::move(record))};
  if (version > 1) take_additions(in, event.what);
  return event;
}

void put_outcome(ByteWriter& out, Outcome outcome) {
  if (outcome.failure.empty()) outcome.failure = outcome.unfinished;
  out.put_text(outcome.device);
  out.put_text(outcome.kernels);
  out.put_text(outcome.isa);
  out.put(outcome.threads, outcome.entropy, static_cast<uint32_t>(outcome.environment.size()));
  for (const auto& [name, value] : outcome.environment) {
    out.put_text(name);
    out.put_text(value);
  }
  out.put_text(outcome.failure);
  out.put(static_cast<uint32_t>(outcome.unseeded.size()));
  for (const Pin& pin : outcome.unseeded) out.put_text(pin.id());
  out.put_texts(outcome.files_read);
  out.put_texts(outcome.files_written);
  put_ranks(out, outcome.ranks);
  out.put(static_cast<uint8_t>(outcome.uncovered ? 1 : 0));
  if (outcome.uncovered) out.put_texts(*outcome.uncovered);
}

Outcome take_outcome(ByteReader& in, uint32_t version) {
  Outcome outcome;
  outcome.device = in.take_text();
  outcome.kernels = in.take_text();
  outcome.isa = in.take_text();
  outcome.threads = in.take<int>();
  outcome.entropy = in.take<uint64_t>();
  for (size_t left = in.take_count(); left > 0; --left) {
    const std::string name(in.take_text());
    outcome.environment[name] = in.take_text();
  }
  outcome.failure = in.take_text();
  for (const std::string& id : in.take_texts()) outcome.unseeded.insert({id});
  outcome.files_read = take_set(in);
  outcome.files_written = take_set(in);
  if (version == 1) {
    // A program had no kernels of detcheck's then, and this word stood for its framework's switch.
    const auto target = outcome.environment.find("target");
    const bool is_model = target != outcome.environment.end() && target->second == "model";
    if (!is_model && outcome.kernels == "reference") outcome.kernels = "deterministic";
    return outcome;
  }
  outcome.ranks = take_ranks(in);
  if (in.take<uint8_t>() != 0) outcome.uncovered = take_set(in);
  return outcome;
}

}  // namespace detcheck
