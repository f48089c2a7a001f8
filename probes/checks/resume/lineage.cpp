#include "probes/checks/resume/lineage.h"

#include <algorithm>
#include <utility>

#include "core/base/hash.h"

namespace detcheck {
namespace {

using Call = Lineage::Call;
using Value = Lineage::Value;
using Kind = Root::Kind;

bool is_same(const Value& a, const Value& b) { return content_of(a.use) == content_of(b.use); }

// A name may come several times in a step, and Keras gives a second model other names.
std::pair<const Value*, const Value*> twins_of(const History::Value& differing, const Lineage& whole,
                                               const Lineage& resumed) {
  const auto& theirs = whole.probes();
  const auto& ours = resumed.probes();
  const auto own = std::ranges::find_if(theirs, [&](const auto& probe) {
    return probe.first == *differing.name &&
           content_of({"", probe.second.use, differing.part}, {}) == differing.content;
  });
  if (own == theirs.end()) return {};
  auto earlier = std::ranges::count(theirs.begin(), own, own->first, &std::pair<std::string, Value>::first);
  const auto twin = std::ranges::find_if(
      ours, [&](const auto& probe) { return probe.first == own->first && earlier-- == 0; });
  if (twin != ours.end()) return {&own->second, &twin->second};
  return {&own->second, theirs.size() == ours.size() ? &ours[own - theirs.begin()].second : nullptr};
}

// Of two calls of one op on the same tensors.
std::optional<Root> root_in(const Call& theirs, const Call& ours, const Value& result) {
  if (ours.site->origin == Origin::Data || ours.site->origin == Origin::Constant)
    return Root{result.use.shape.empty() ? Kind::Argument : Kind::Batch, ours.site};
  if (theirs.arguments != ours.arguments) return Root{Kind::Argument, ours.site};
  if (theirs.generator != ours.generator || ours.site->origin == Origin::Draw)
    return Root{Kind::Draw, ours.site};
  return std::nullopt;
}

}  // namespace

Lineage::Lineage(std::unique_ptr<Run> run, int stream, size_t step) {
  size_t now = 0;
  for (const Event* event = run ? run->next() : nullptr; event != nullptr && now <= step;
       event = run->next()) {
    if (event->stream.number() != stream) continue;
    if (const Op* op = event->op()) {
      on_op(*op, now);
    } else if (const auto* release = event->as<Release>()) {
      storages_.erase(release->storage);
    } else if (const auto* probe = event->as<Probe>()) {
      if (probe->lasts()) names_[probe->tensor.storage] = probe->name;
      if (now == step) probes_.emplace_back(probe->name, value_of(probe->tensor));
    } else if (event->as<StepEnd>() != nullptr && ++now <= step) {
      forget_older_step();
    }
  }
}

// Each call would otherwise end its writers in turn, ever deeper in the stack.
Lineage::~Lineage() {
  forget_older_step();
  forget_older_step();
}

void Lineage::forget_older_step() {
  for (const std::shared_ptr<Call>& call : calls_[1]) {
    for (Value& read : call->reads) read.writer = read.maker = nullptr;
  }
  calls_[1] = std::exchange(calls_[0], {});
}

void Lineage::on_op(const Op& op, size_t step) {
  const auto& call =
      calls_[0].emplace_back(std::make_shared<Call>(Call{op.site, step, op.arguments, op.generator}));
  for (const TensorUse& read : op.reads) call->reads.push_back(value_of(read));
  for (const TensorUse& write : op.writes) {
    call->results = hash_combine(call->results, content_of(write));
    Value& held = storages_[write.storage];
    held.writer = call;
    if (std::ranges::count(op.reads, write.storage, &TensorUse::storage) == 0) held.maker = call;
  }
}

Value Lineage::value_of(const TensorUse& use) const {
  const auto held = storages_.find(use.storage);
  return held != storages_.end() ? Value{use, held->second.writer, held->second.maker} : Value{use};
}

bool Lineage::has_just_run(const Site& site) const {
  return std::ranges::any_of(calls_[0], [&](const auto& call) { return call->site == &site; });
}

std::string Lineage::name_of(const Value& value) const {
  const auto name = names_.find(value.use.storage);
  return name != names_.end() ? name->second : "";
}

std::optional<Root> root_of(const History::Value& differing, const Lineage& whole, const Lineage& resumed,
                            size_t restart) {
  auto [theirs, ours] = twins_of(differing, whole, resumed);
  const Site* reader = nullptr;
  while (theirs != nullptr && ours != nullptr && theirs->writer && ours->writer) {
    const Call& a = *theirs->writer;
    const Call& b = *ours->writer;
    const std::string name = whole.name_of(*theirs);
    if (a.results == b.results)
      return reader != nullptr ? std::optional(Root{Kind::Batch, reader}) : std::nullopt;
    if (a.site->kernel != b.site->kernel || a.reads.size() != b.reads.size()) {
      if (!name.empty()) return Root{Kind::State, ours->maker ? ours->maker->site : b.site, name};
      return a.step < restart || (b.reads.empty() && !whole.has_just_run(*b.site))
                 ? Root{Kind::Carried, b.site}
                 : Root{Kind::Path, reader != nullptr ? reader : b.site};
    }
    const auto [in_a, in_b] = std::ranges::mismatch(a.reads, b.reads, is_same);
    if (in_a == a.reads.end()) return root_in(a, b, *ours);
    reader = b.site;
    theirs = &*in_a;
    ours = &*in_b;
  }
  return std::nullopt;
}

}  // namespace detcheck
