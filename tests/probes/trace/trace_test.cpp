#include <limits>

#include "probes/trace/trace_file.h"
#include "tests/core/scratch.h"

namespace detcheck {
namespace {

const Site* gather_site() {
  return intern({.node = "send",
                 .op = "Gather",
                 .kernel = "ScatterAdd",
                 .phase = Phase::Backward,
                 .origin = Origin::Received,
                 .source = "net.py:3",
                 .unit = "unit",
                 .identity = "identity",
                 .module = "layers.0",
                 .stack = {"net.py:3", "train.py:9"},
                 .pin = {"pin"},
                 .note = "note",
                 .allow_nonfinite = true});
}

Event op_at(int64_t step, int stream, uint64_t fingerprint) {
  return {{stream}, step, Op{.site = gather_site(), .writes = {{.digest = {fingerprint}}}}};
}

void write_step(TraceWriter& writer, int64_t step, int stream, int ops) {
  for (int op = 0; op < ops; ++op) writer.write(op_at(step, stream, op));
  writer.write({{stream}, step, StepEnd()});
}

std::string bytes_of(const std::string& name) {
  std::ostringstream bytes;
  bytes << std::ifstream(name, std::ios::binary).rdbuf();
  return bytes.str();
}

// Three steps of four ops.
std::string small_trace() {
  TraceWriter writer("small.trace");
  writer.begin({.environment = {{"torch", "2.13"}}});
  for (int step = 0; step < 3; ++step) write_step(writer, step, 0, 4);
  writer.finish({});
  return bytes_of("small.trace");
}

int64_t count_events(Run& run) {
  int64_t count = 0;
  while (run.next() != nullptr) ++count;
  return count;
}

TEST_CASE("an op comes back with every field") {
  const Scratch scratch;
  const TensorUse read{7, DType::Float16, {2, 3}, 5, {1, 2}, false, true, {11, 1, 2}};
  TraceWriter writer("a.trace");
  writer.write({.stream = {.rank = 1, .thread = 2},
                .step = 3,
                .what = Op{.site = gather_site(),
                           .reads = {read},
                           .writes = {{.storage = 8}, {.storage = 9}},
                           .arguments = 4,
                           .generator = 5,
                           .has_infinite_argument = true,
                           .replays = 6,
                           .other_side = Op::OtherSide::Differs,
                           .variation = Variation{
                               Evidence::Provoked,
                               3,
                               {4, 6, DType::Float64, {1, 2}, 0.5, 0.25, 9, {3, 1}, {{{7}, 1, 2, 8}}}}}});
  writer.write(op_at(3, 1, 0));
  writer.finish({});

  const auto run = open_trace("a.trace");
  const Event first = *run->next();
  CHECK(std::tuple(first.stream.number(), first.stream.thread, first.step) == std::tuple(1, 2, 3));
  const Op& op = std::get<Op>(first.what);
  CHECK(op.site == gather_site());
  CHECK(std::tuple(op.arguments, op.generator, op.replays) == std::tuple(4U, 5U, 6));
  CHECK((op.has_infinite_argument && !op.varies_elsewhere && op.other_side == Op::OtherSide::Differs));
  const auto fields = [](const TensorUse& use) {
    return std::tie(use.storage, use.dtype, use.shape, use.offset, use.strides, use.whole, use.literal,
                    use.digest);
  };
  CHECK(fields(op.reads.at(0)) == fields(read));
  CHECK(fields(op.writes.at(1)) == fields({.storage = 9}));
  REQUIRE(op.variation);
  const Difference& gap = op.variation->difference;
  CHECK(std::tuple(op.variation->evidence, op.variation->distinct) == std::tuple(Evidence::Provoked, 3));
  CHECK(std::tuple(gap.differing, gap.total, gap.dtype, gap.worst, gap.first, gap.second, gap.ulps) ==
        std::tuple(4, 6, DType::Float64, Shape{1, 2}, 0.5, 0.25, 9));
  CHECK(gap.histogram == std::vector<int64_t>{3, 1});
  const ElementGap& widest = gap.widest.at(0);
  CHECK(std::tuple(widest.element, widest.first, widest.second, widest.ulps) ==
        std::tuple(Shape{7}, 1, 2, 8));

  const Op plain = std::get<Op>(run->next()->what);
  CHECK((plain.reads.empty() && !plain.variation && !plain.has_infinite_argument));
  CHECK(run->next() == nullptr);
}

TEST_CASE("probes, the ends of steps and the outcome come back, but not the program's output") {
  const Scratch scratch;
  constexpr double kInf = std::numeric_limits<double>::infinity();
  TraceWriter writer("a.trace");
  writer.begin({.threads = 2});
  writer.write({.what = Probe{.name = "loss", .part = Part::Loss, .value = kInf, .is_averaged = true}});
  writer.write({.what = StepEnd{.update = StepEnd::Update::Skipped, .seconds = 1.5}});
  writer.finish(
      {"cuda", "reference", "avx2", 4, 99, {{"a", "b"}}, "exit 1", "output", {Pin{"seed"}}, {"in"}, {"out"}});

  const auto run = open_trace("a.trace");
  CHECK(run->outcome().threads == 2);
  const Probe probe = std::get<Probe>(run->next()->what);
  CHECK(std::tuple(probe.name, probe.part, probe.is_averaged, probe.value) ==
        std::tuple("loss", Part::Loss, true, kInf));
  const StepEnd end = std::get<StepEnd>(run->next()->what);
  CHECK(std::tuple(end.update, end.seconds) == std::tuple(StepEnd::Update::Skipped, 1.5));
  CHECK(run->next() == nullptr);
  const Outcome outcome = run->outcome();
  CHECK(std::tuple(outcome.device, outcome.kernels, outcome.isa, outcome.threads, outcome.entropy) ==
        std::tuple("cuda", "reference", "avx2", 4, 99U));
  CHECK(outcome.environment.at("a") == "b");
  CHECK(outcome.failure == "exit 1");
  CHECK(outcome.last_output.empty());
  CHECK(std::tuple(outcome.unseeded, outcome.files_read, outcome.files_written) ==
        std::tuple(Pins{Pin{"seed"}}, std::set<std::string>{"in"}, std::set<std::string>{"out"}));
}

TEST_CASE("a trace cut at any byte gives whole steps, and says that it was cut") {
  const Scratch scratch;
  const std::string whole = small_trace();
  std::set<int64_t> counts;
  for (size_t size = std::string_view("detcheck trace\n").size() + 4; size < whole.size(); ++size) {
    scratch.write("cut.trace", whole.substr(0, size));
    const auto run = open_trace("cut.trace");
    const int64_t count = count_events(*run);
    counts.insert(count);
    CHECK(run->outcome().failure.starts_with("cut.trace was cut short after " + std::to_string(count / 5)));
    if (count > 0) CHECK(run->outcome().environment.at("torch") == "2.13");
  }
  CHECK(counts == std::set<int64_t>{0, 5, 10, 15});
}

TEST_CASE("a step of many chunks, or of several streams, counts only once all of it is there") {
  const Scratch scratch;
  constexpr int kOps = 20000;
  TraceWriter writer("a.trace");
  write_step(writer, 0, 0, kOps);
  write_step(writer, 0, 1, kOps);
  write_step(writer, 1, 0, kOps);
  CHECK(count_events(*open_trace("a.trace")) == 2 * (kOps + 1));
  write_step(writer, 2, 0, 1);
  CHECK(count_events(*open_trace("a.trace")) == 3 * (kOps + 1));
}

TEST_CASE("damage to any byte is an error, or changes nothing") {
  const Scratch scratch;
  const std::string whole = small_trace();
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(~damaged[at]);
    scratch.write("bad.trace", damaged);
    const std::string error = error_of([&] {
      const auto run = open_trace("bad.trace");
      TraceWriter copy("copy.trace");
      copy.begin(run->outcome());
      while (const Event* event = run->next()) copy.write(*event);
      copy.finish(run->outcome());
    });
    CHECK((error.starts_with("bad.trace is ") || bytes_of("copy.trace") == whole));
  }
}

TEST_CASE("a count of NaNs that no tensor can hold is damage") {
  const Scratch scratch;
  for (const int64_t nans : {int64_t{-1}, std::numeric_limits<int64_t>::max()}) {
    TraceWriter writer("bad.trace");
    writer.begin({});
    writer.write({.what = Op{.site = gather_site(), .writes = {{.digest = {0, nans, 1}}}}});
    write_step(writer, 0, 0, 1);
    writer.finish({});
    CHECK(error_of([] { open_trace("bad.trace")->next(); }) ==
          "bad.trace is damaged: a count of elements is out of range");
  }
}

TEST_CASE("files that cannot be used are named") {
  const Scratch scratch;
  scratch.write("model.json", R"({"format": 1, "forward": []})");
  scratch.write("later.trace", std::string("detcheck trace\n\3\0\0\0", 19));
  scratch.write("twice.trace", small_trace() + small_trace());
  CHECK(error_of([] { open_trace("model.json"); }) == "model.json is not a detcheck trace");
  CHECK(error_of([] { open_trace("."); }) == ". is not a detcheck trace");
  CHECK(error_of([] { open_trace("later.trace"); }) ==
        "later.trace is a trace of version 3, and this detcheck reads versions 1 to 2");
  CHECK(error_of([] { open_trace("twice.trace"); }) ==
        "twice.trace is damaged: there are bytes after its end");
  CHECK(error_of([] { open_trace("none"); }) == "cannot read none: No such file or directory");
  CHECK(error_of([] { const TraceWriter writer("/dev/null/a.trace"); }) ==
        "/dev/null/a.trace: cannot write it: Not a directory");
}

}  // namespace
}  // namespace detcheck
