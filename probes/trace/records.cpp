#include "probes/trace/records.h"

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
          : use.is_other_integer ? kOtherInteger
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
  use.is_other_integer = dtype == kOtherInteger;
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

// The checks rely on these without asking.
void require_whole(const Event& event) {
  using enum Event::Kind;
  if ((event.kind == Op || event.kind == Invalid) && event.site == nullptr) throw Error("an op has no site");
  if ((event.kind == Probe || event.kind == Release) && event.reads.empty()) {
    throw Error("an event lacks its tensor");
  }
}

std::set<std::string> take_set(ByteReader& in) {
  const std::vector<std::string> texts = in.take_texts();
  return {texts.begin(), texts.end()};
}

auto texts_of(auto& site) {
  return std::array{&site.node,     &site.op,     &site.kernel, &site.source, &site.unit,
                    &site.identity, &site.module, &site.pin,    &site.note};
}

}  // namespace

void put_site(ByteWriter& out, const Site& site) {
  out.put(site.phase, site.origin, bits_of({site.allow_nonfinite}));
  for (const std::string* text : texts_of(site)) out.put_text(*text);
  out.put_texts(site.stack);
}

const Site* take_site(ByteReader& in) {
  Site site;
  site.phase = in.take_enum(Phase::Update);
  site.origin = in.take_enum(Origin::Received);
  take_bits(in, site.allow_nonfinite);
  for (std::string* text : texts_of(site)) *text = in.take_text();
  site.stack = in.take_texts();
  return intern(std::move(site));
}

void put_event(ByteWriter& out, const Event& event, uint32_t site) {
  out.put(
      event.kind, event.phase, event.part,
      bits_of({event.nonfinite_argument, event.varies_elsewhere, event.other_side_differs, event.replicated,
               event.skipped, event.same_bits_promised, event.variation.has_value(), event.accumulates}),
      event.stream, event.thread, event.step, site, event.arguments, event.generator, event.replays,
      event.value, event.seconds, static_cast<uint32_t>(event.reads.size()),
      static_cast<uint32_t>(event.writes.size()));
  out.put_text(event.text);
  for (const TensorUse& use : event.reads) put_use(out, use);
  for (const TensorUse& use : event.writes) put_use(out, use);
  if (event.variation) put_variation(out, *event.variation);
}

void take_event(ByteReader& in, const std::vector<const Site*>& sites, Event& event) {
  event.kind = in.take_enum(Event::Kind::Unseen);
  event.phase = in.take_enum(Phase::Update);
  event.part = in.take_enum(Part::State);
  bool varied = false;
  take_bits(in, event.nonfinite_argument, event.varies_elsewhere, event.other_side_differs, event.replicated,
            event.skipped, event.same_bits_promised, varied, event.accumulates);
  event.stream = in.take<int>();
  event.thread = in.take<int>();
  event.step = in.take<int64_t>();
  const auto site = in.take<uint32_t>();
  if (site > sites.size()) throw Error("an event names a site that was not given");
  event.site = site == 0 ? nullptr : sites[site - 1];
  event.arguments = in.take<uint64_t>();
  event.generator = in.take<uint64_t>();
  event.replays = in.take<int>();
  event.value = in.take<double>();
  event.seconds = in.take<double>();
  event.reads.resize(in.take_count());
  event.writes.resize(in.take_count());
  event.text = in.take_text();
  for (TensorUse& use : event.reads) take_use(in, use);
  for (TensorUse& use : event.writes) take_use(in, use);
  event.variation.reset();
  if (varied) event.variation = take_variation(in);
  require_whole(event);
}

void put_outcome(ByteWriter& out, const Outcome& outcome) {
  out.put_text(outcome.device);
  out.put_text(outcome.kernels);
  out.put_text(outcome.isa);
  out.put(outcome.threads, outcome.entropy, static_cast<uint32_t>(outcome.environment.size()));
  for (const auto& [name, value] : outcome.environment) {
    out.put_text(name);
    out.put_text(value);
  }
  out.put_text(outcome.failure);
  out.put_texts(outcome.unseeded);
  out.put_texts(outcome.files_read);
  out.put_texts(outcome.files_written);
}

Outcome take_outcome(ByteReader& in) {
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
  outcome.unseeded = take_set(in);
  outcome.files_read = take_set(in);
  outcome.files_written = take_set(in);
  return outcome;
}

}  // namespace detcheck
