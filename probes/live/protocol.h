#pragma once

#include "core/events/job.h"

// What detcheck and a probed process say to each other. detcheck/_protocol defines the records and their
// encoding, and a test holds those here to it. A message is a 64-bit size and then its bytes.
namespace detcheck::protocol {

// A checksum of the definitions.
constexpr int64_t kVersion = 64059713;

// Dense and row-major.
struct Values {
  DType dtype = DType::Float32;
  Shape shape;
  std::string content;
};

// Each is nothing for a type that detcheck lacks.
using Tensors = std::vector<std::optional<Values>>;

Tensor tensor_of(const std::optional<Values>& values);
std::optional<Values> values_of(const Tensor& tensor);

// The content of the file `settings`, which each process reads as it starts.
struct Start {
  int64_t version = kVersion;
  RunSettings settings;
  std::string working_folder;
};

struct Hello {
  int64_t version = 0;
  int rank = 0;
  int ranks = 1;
  std::string name;    // The same in each run.
  bool joins = false;  // It is a rank of a job, and says so before the ranks meet.
  std::string job;     // See Ranks::job.
};

// A GPU kernel that an op has launched for the first time.
struct Launched {
  const Site* site = nullptr;
  std::string name;            // As the linker knows it.
  std::vector<int64_t> sizes;  // Three of the grid, and three of the block.
  int64_t stream = 0;
  int64_t step = 0;
};

// The program trains with a framework that cannot be probed.
struct Refusal {
  std::string reason;
};

// Two results that an op gave on the same operands.
struct Differing {
  Evidence evidence = Evidence::Observed;
  int distinct = 0;
  std::optional<Values> first;
  std::optional<Values> second;
};

struct Observed {
  int thread_stream = 0;  // Above 0 for a thread that counts steps of its own.
  int thread = 0;
  int64_t step = 0;
  bool is_paused = false;  // The process answers requests until it is resumed.
  std::optional<Differing> differing;
  Event::What what;
};

// Its rank is left to the caller. `process` is a number that no other process of the run has.
Event event_of(Observed observed, int process);

struct Stepless {};  // It took no step, so the probes that follow make one long one.
struct Stopped {};   // It has taken RunSettings::steps, and waits to be told to exit.
struct Finished {};
struct Reply {
  Tensors tensors;
  std::string file;
  std::string error;
  std::vector<Site> sites;
  std::optional<std::vector<Gap>> gaps;
  std::optional<Redone> redone;
  std::vector<std::string> sorts;  // Each has the bytes of some Sorts.
  std::optional<double> element;
};

// A site is sent once, and is then known by its position among those of its process.
using Message = std::variant<Hello, Site, Observed, Outcome, Stepless, Stopped, Finished, Reply, Launched,
                             Refusal, Vitals>;

struct Resume {};
struct Exit {};
struct Show {
  bool is_result = false;
  int position = 0;
};
struct Replay {
  Inspector::Mode mode = Inspector::Mode::Same;
  Tensors substitutes;
};
// It asks for a tensor's sorts, or for one of its elements.
struct Inspect {
  bool is_result = false;
  int position = 0;
  std::optional<int64_t> element;
};
// It asks for the sorts of all results, or for one element of one result in float64.
struct ReplayRepaired {
  double stand_in = 0;
  std::vector<std::string> replaced;
  int write = 0;
  std::optional<int64_t> element;
};
struct Reproduce {
  std::string folder;
};

struct ListParts {};

struct CompareParts {
  int begin = 0;
  int end = 0;
};

struct GatherWeights {};

// A traced step comes as a run of its own, which has the folder `redo` inside the job's.
struct RedoStep {
  Redo how = Redo::AsRun;
};

struct WriteCapsule {
  std::string folder;
  int64_t most_bytes = 0;
  std::string title;
};

using Request = std::variant<Resume, Exit, Show, Replay, Inspect, ReplayRepaired, Reproduce, ListParts,
                             CompareParts, GatherWeights, RedoStep, WriteCapsule>;

// The fields of a record that are sent, in their order.
template <class Record>
struct Layout;

#define DETCHECK_RECORD(Record, ...)                                           \
  template <>                                                                  \
  struct Layout<Record> {                                                      \
    static constexpr std::string_view kFields = #__VA_ARGS__;                  \
    static auto of([[maybe_unused]] auto& r) { return std::tie(__VA_ARGS__); } \
  }

DETCHECK_RECORD(Pin, r.kind, r.subject, r.advice);
DETCHECK_RECORD(Site, r.node, r.op, r.kernel, r.phase, r.origin, r.source, r.unit, r.identity, r.module,
                r.stack, r.pin, r.note, r.common_op, r.common_kernel, r.is_generated);
DETCHECK_RECORD(Digest, r.fingerprint, r.nans, r.infs);
DETCHECK_RECORD(TensorUse, r.storage, r.dtype, r.other_type, r.shape, r.offset, r.strides, r.whole, r.digest);
DETCHECK_RECORD(Range, r.largest, r.is_sampled, r.nonzero, r.lost, r.size, r.lost_size);
DETCHECK_RECORD(Op, r.site, r.arguments, r.generator, r.has_infinite_argument, r.has_nan_argument,
                r.recomputes, r.assigns, r.replays, r.varies_elsewhere, r.other_side, r.range, r.reads,
                r.writes);
DETCHECK_RECORD(ScopeBegin, r.site);
DETCHECK_RECORD(ScopeEnd, r.call, r.is_opaque);
DETCHECK_RECORD(Probe, r.name, r.tensor, r.part, r.phase, r.value, r.replica, r.found, r.is_compared,
                r.is_frozen, r.sharing, r.made_as);
DETCHECK_RECORD(AbandonedLoss, r.tensor);
DETCHECK_RECORD(StepEnd, r.update, r.generator, r.seconds);
DETCHECK_RECORD(Release, r.storage);
DETCHECK_RECORD(SharedVariable, r.storage, r.name);
DETCHECK_RECORD(Invalid, r.site, r.cause);
DETCHECK_RECORD(Unseen, r.what);
DETCHECK_RECORD(Side, r.threads, r.kernels, r.device, r.in_float64);
DETCHECK_RECORD(Noise, r.key, r.epsilon, r.quantum);
DETCHECK_RECORD(Forcing, r.role, r.folder, r.most_bytes, r.names, r.released, r.noises, r.noise_inside);
DETCHECK_RECORD(RunSettings, r.side, r.probes, r.steps, r.ops_from_step, r.pins, r.replay, r.provoke,
                r.inspect, r.other_side, r.entropy, r.probes_all_state, r.offers_eager_forms, r.list_launches,
                r.forcing, r.watches);
DETCHECK_RECORD(Line, r.name, r.source, r.what);
DETCHECK_RECORD(OutsideInput, r.lines, r.value, r.pin, r.reordering, r.is_racy);
DETCHECK_RECORD(GeneratorState, r.step, r.pin);
DETCHECK_RECORD(Fit, r.kind, r.residual, r.amount, r.places);
DETCHECK_RECORD(Deviation, r.meeting, r.name, r.keys, r.step, r.elements, r.error, r.size, r.epsilon,
                r.quantum, r.is_narrower, r.narrow_terms, r.factor, r.sources, r.rank, r.site, r.ops,
                r.reference_source, r.reference_name, r.shape, r.worst, r.fits);
DETCHECK_RECORD(Forced, r.deviations, r.values, r.paired_values, r.paired_weights, r.is_end_paired,
                r.unpaired_weights, r.unused_names, r.unpaired_data);
DETCHECK_RECORD(Outcome, r.device, r.kernels, r.isa, r.threads, r.environment, r.failure, r.unseeded,
                r.files_read, r.files_written, r.has_asynchronous_threads, r.unfinished, r.perhaps_unseeded,
                r.inputs, r.generator_states, r.saved_as, r.uncovered, r.forced);
DETCHECK_RECORD(Values, r.dtype, r.shape, r.content);
DETCHECK_RECORD(Start, r.version, r.settings, r.working_folder);
DETCHECK_RECORD(Hello, r.version, r.rank, r.ranks, r.name, r.joins, r.job);
DETCHECK_RECORD(Launched, r.site, r.name, r.sizes, r.stream, r.step);
DETCHECK_RECORD(Refusal, r.reason);
DETCHECK_RECORD(Differing, r.evidence, r.distinct, r.first, r.second);
DETCHECK_RECORD(Observed, r.thread_stream, r.thread, r.step, r.is_paused, r.differing, r.what);
DETCHECK_RECORD(Gap, r.is_gradient, r.size, r.error, r.eager_error, r.noise);
DETCHECK_RECORD(Spoiled, r.name, r.part, r.has_nan, r.how, r.first_step, r.last_step, r.source);
DETCHECK_RECORD(Vitals, r.step, r.optimizer, r.occasion, r.update, r.is_paused, r.has_bad_weights, r.rows,
                r.rate, r.scale, r.loss, r.norms, r.names, r.spoiled, r.source);
DETCHECK_RECORD(Measure, r.name, r.source, r.phase, r.before, r.again);
DETCHECK_RECORD(Activation, r.module, r.source, r.phase, r.is_outermost, r.backward_pass, r.size, r.rows,
                r.row, r.share, r.bad_rows);
DETCHECK_RECORD(Redone, r.obstacle, r.doubt, r.is_shared, r.passes, r.loss, r.norm, r.measures, r.activations,
                r.grown);
DETCHECK_RECORD(Reply, r.tensors, r.file, r.error, r.sites, r.gaps, r.redone, r.sorts, r.element);
DETCHECK_RECORD(RedoStep, r.how);
DETCHECK_RECORD(WriteCapsule, r.folder, r.most_bytes, r.title);
DETCHECK_RECORD(CompareParts, r.begin, r.end);
DETCHECK_RECORD(Show, r.is_result, r.position);
DETCHECK_RECORD(Replay, r.mode, r.substitutes);
DETCHECK_RECORD(Inspect, r.is_result, r.position, r.element);
DETCHECK_RECORD(ReplayRepaired, r.stand_in, r.replaced, r.write, r.element);
DETCHECK_RECORD(Reproduce, r.folder);

}  // namespace detcheck::protocol
