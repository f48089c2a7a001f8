#pragma once

#include <algorithm>
#include <array>

#include "core/report/report.h"

// The keys of the JSON report, each described once for the writer and the reader. They are a promise to
// users' scripts: docs/json-report.md and schemas/report.schema.json list them too.
//
//   io(key, field)               written; read if it is there and not null
//   io.required(key, field)      reading fails without it
//   io.or_null(key, text)        "" is written as null
//   io.derived(key, value)       only written
//   io.check(holds, complaint)   what the formats rely on in a report that was read
namespace detcheck::fields {

constexpr int kFormat = 1;

using Name = std::string_view;

template <class Enum, Enum kLast>
auto names_up_to() {
  std::array<Name, static_cast<size_t>(kLast) + 1> names;
  for (size_t i = 0; i < names.size(); ++i) names[i] = name_of(static_cast<Enum>(i));
  return names;
}

inline auto names_of(Phase /*any*/) { return names_up_to<Phase, Phase::Update>(); }
inline auto names_of(Severity /*any*/) { return names_up_to<Severity, Severity::Note>(); }
inline auto names_of(Verdict /*any*/) { return names_up_to<Verdict, Verdict::Inconclusive>(); }
inline auto names_of(DType /*any*/) { return kDTypeNames; }
inline auto names_of(Evidence /*any*/) { return std::to_array<Name>({"observed", "provoked"}); }
inline auto names_of(Bisection::Mode /*any*/) { return std::to_array<Name>({"shrink", "pin", "vary"}); }
inline auto names_of(Access::Kind /*any*/) { return std::to_array<Name>({"read", "write"}); }
inline auto names_of(TensorChange::Kind /*any*/) {
  return std::to_array<Name>(
      {"nonfinite", "zero", "different", "missing", "extra", "reshaped", "retyped", "initial", "swapped"});
}
inline auto names_of(FileNote::Fate /*any*/) {
  return std::to_array<Name>(
      {"not_kept", "left_aside", "both_kept", "edited", "saved_while_ending", "put_back"});
}
inline auto names_of(StepMap::Group /*any*/) {
  return std::to_array<Name>({"init", "input", "forward", "loss", "result", "backward", "reduce", "gradient",
                              "update", "parameter", "state"});
}

void describe(auto& io, RunSummary& run) {
  io("device", run.device);
  io.or_null("gpu", run.gpu);
  io("kernels", run.kernels);
  io.or_null("kernel_set", run.kernel_set);
  io("uncovered_ops", run.uncovered_ops);
  io("isa", run.isa);
  io("threads", run.threads);
  io("first_step", run.first_step);
  io("steps", run.steps);
  io("losses", run.losses);
  io("fingerprint", run.fingerprint);
  io("step_seconds", run.step_seconds);
}

void describe(auto& io, ChainLink& link) {
  io("node", link.site.node);
  io("op", link.site.op);
  io("phase", link.site.phase);
  io("step", link.step);
  io("source", link.site.source);
  io("what", link.what);
  io("element", link.element);
  io.or_null("values", link.values);
}

void describe(auto& io, InputRow& row) {
  io("input", row.input);
  io("step", row.step);
  io("in_batch", row.in_batch);
  io("in_data", row.in_data);
}

void describe(auto& io, Shrunk& size) {
  io("steps", size.steps);
  io("nodes", size.nodes);
  io("rows", size.rows);
}

void describe(auto& io, ElementGap& gap) {
  io("element", gap.element);
  io("first", gap.first);
  io("second", gap.second);
  io("ulps", gap.ulps);
}

void describe(auto& io, Difference& size) {
  io("differing", size.differing);
  io("total", size.total);
  io("dtype", size.dtype);
  io("worst", size.worst);
  io("first", size.first);
  io("second", size.second);
  io("ulps", size.ulps);
  io.derived("relative", size.relative());
  io("histogram", size.histogram);
  io("widest", size.widest);
  io.check(
      size.histogram.size() < 64 && std::ranges::all_of(size.histogram, [](int64_t n) { return n >= 0; }),
      "`histogram` must be at most 63 counts");
}

void describe(auto& io, SideErrors& errors) {
  io("first", errors.first);
  io("second", errors.second);
}

void describe(auto& io, KernelLaunch& launch) {
  io("name", launch.name);
  io("grid", launch.grid);
  io("block", launch.block);
  io("stream", launch.stream);
  io("microseconds", launch.microseconds);
  io("step", launch.step);
}

void describe(auto& io, Fix& fix) {
  io("advice", fix.advice);
  io("verified", fix.verified);
  io("time_ratio", fix.time_ratio);
}

void describe(auto& io, Graph::Node& node) {
  io("node", node.node);
  io("op", node.op);
  io("phase", node.phase);
  io("source", node.source);
  io("first_nonfinite", node.first_nonfinite);
  io("left_out", node.left_out);
}

void describe(auto& io, Graph::Edge& edge) {
  io.required("from", edge.from);
  io.required("to", edge.to);
}

void describe(auto& io, Graph& graph) {
  io("nodes", graph.nodes);
  io("edges", graph.edges);
  const auto has_ends = [&](const Graph::Edge& edge) {
    return std::min(edge.from, edge.to) >= 0 && std::max(edge.from, edge.to) < std::ssize(graph.nodes);
  };
  io.check(std::ranges::all_of(graph.edges, has_ends), "an edge ends at no node");
}

void describe(auto& io, Listing& listing) {
  io("first", listing.first);
  io("marked", listing.marked);
  io("lines", listing.lines);
}

void describe(auto& io, Excess& excess) {
  io("error", excess.error);
  io("explained", excess.explained);
}

void describe(auto& io, Counterpart& counterpart) {
  io("name", counterpart.name);
  io("source", counterpart.source);
  io("listing", counterpart.listing);
}

void describe(auto& io, Agreement::Point& point) {
  io("name", point.name);
  io("phase", point.phase);
  describe(io, point.excess);
}

void describe(auto& io, Agreement& agreement) {
  io("boundaries", agreement.boundaries);
  io("paired", agreement.paired);
  io("worst_ratio", agreement.worst_ratio);
  io("smallest_fault", agreement.smallest_fault);
  io("median_fault", agreement.median_fault);
  io("points", agreement.points);
}

void describe(auto& io, Course::Layer& layer) {
  io("name", layer.name);
  io("norms", layer.norms);
}

void describe(auto& io, Course& course) {
  io("steps_per_point", course.steps_per_point);
  io("losses", course.losses);
  io("layers", course.layers);
  io.or_null("job", course.job);
  io("ranks", course.ranks);
  io("ranks_in_job", course.ranks_in_job);
  const auto is_whole = [&](const Course::Layer& layer) {
    return layer.norms.size() == course.losses.size();
  };
  io.check(course.steps_per_point > 0 && std::ranges::all_of(course.layers, is_whole),
           "each layer needs a norm for each point");
}

void describe(auto& io, Access& access) {
  io.required("kind", access.kind);
  io("worker", access.worker);
  io("step", access.step);
  io("node", access.site.node);
  io("op", access.site.op);
  io("phase", access.site.phase);
  io("source", access.site.source);
}

void describe(auto& io, Switch& one) {
  io("worker", one.worker);
  io("step", one.step);
  io("before", one.before);
  io("to", one.to);
}

void describe(auto& io, TensorChange& change) {
  io("name", change.name);
  io.required("change", change.kind);
  io.or_null("detail", change.detail);
  io("size", change.size);
}

// A kind that this version does not know keeps its name.
void describe_identity(auto& io, Finding& finding) {
  std::string kind = kind_name_of(finding);
  if (!io.kReads) finding.saved_id = id_of(finding);
  io("id", finding.saved_id);
  io.required("kind", kind);
  const auto* known = std::find(kFindingKindNames.begin(), kFindingKindNames.end() - 1, kind);
  finding.kind = static_cast<FindingKind>(known - kFindingKindNames.begin());
  if (finding.kind == FindingKind::Other) finding.other_kind = kind;
}

void describe(auto& io, Finding& finding) {
  describe_identity(io, finding);
  io.required("severity", finding.severity);
  io("evidence", finding.evidence);
  io("node", finding.site.node);
  io("op", finding.site.op);
  io("kernel", finding.site.kernel);
  io("phase", finding.site.phase);
  io("step", finding.step);
  io("rank", finding.stream);
  io.or_null("host", finding.host);
  io.or_null("device", finding.device);
  io("source", finding.site.source);
  io("module", finding.site.module);
  io("stack", finding.site.stack);
  io("tensors", finding.tensors);
  io("seen", finding.seen);
  io("size", finding.size);
  io("errors", finding.errors);
  io("cause", finding.cause);
  io("launches", finding.launches);
  io("other_launches", finding.other_launches);
  io("note", finding.site.note);
  io("chain", finding.chain);
  io("row", finding.row);
  io("accesses", finding.accesses);
  io("schedule", finding.schedule);
  io("changes", finding.changes);
  io("approximate", finding.approximate);
  io("fix", finding.fix);
  io.or_null("reproducer", finding.reproducer);
  io("shrunk", finding.shrunk);
  io("graph", finding.graph);
  io("listing", finding.listing);
  io("excess", finding.excess);
  io("reference", finding.counterpart);
}

void describe(auto& io, GapPoint& point) {
  io("step", point.step);
  io("loss", point.loss);
  io("parameters", point.parameters);
}

void describe(auto& io, Divergence& divergence) {
  io("step", divergence.step);
  io("tensors", divergence.tensors);
  io("provoked", divergence.provoked);
  io("growth", divergence.growth);
}

void describe(auto& io, StepMap::Column& column) {
  io.required("first", column.first);
  io.required("last", column.last);
  io.check(column.first >= 0 && column.first <= column.last, "its steps must count up from 0");
}

void describe(auto& io, StepMap::Row& row) {
  io.required("group", row.group);
  io("name", row.name);
  io("op", row.op);
  io("count", row.count);
  io.or_null("last", row.last);
  io("first_amiss", row.first_amiss);
  io.required("cells", row.cells);
  io.check(row.cells.find_first_not_of(StepMap::kLetters) == std::string::npos,
           "`cells` has an unknown letter");
}

void describe(auto& io, StepMap& map) {
  io("columns", map.columns);
  io("rows", map.rows);
  const auto is_whole = [&](const StepMap::Row& row) { return row.cells.size() == map.columns.size(); };
  io.check(!map.columns.empty() && !map.rows.empty() && std::ranges::all_of(map.rows, is_whole),
           "it needs columns, and rows with a cell for each");
}

void describe(auto& io, EnvironmentDifference& difference) {
  io("name", difference.name);
  io("first", difference.first);
  io("second", difference.second);
}

void describe(auto& io, Bisection& bisection) {
  io("mode", bisection.mode);
  io.or_null("pin", bisection.pin);
  io("candidates", bisection.candidates);
  io("others", bisection.others);
  io("trials", bisection.trials);
  io("unknown_trials", bisection.unknown_trials);
  io("repeats", bisection.repeats);
}

void describe(auto& io, Coverage& coverage) {
  io("runs", coverage.runs);
  io("ranks", coverage.streams);
  io("ranks_are_workers", coverage.are_workers);
  io("ops", coverage.ops);
  io("replays", coverage.replays);
  io("tensors", coverage.probes);
  io("skipped_updates", coverage.skipped_steps);
  io("schedules", coverage.schedules);
  io("not_seen", coverage.not_seen);
}

void describe(auto& io, FileNote& note) {
  io("path", note.path);
  io.required("fate", note.fate);
  io.or_null("kept_at", note.kept_at);
}

void describe_format(auto& io) {
  int format = kFormat;
  io.required("format", format);
  io.check(format == kFormat, "this version of detcheck reads only `format` 1");
}

void describe(auto& io, Report& report) {
  Verdict verdict = report.verdict();
  describe_format(io);
  io("command", report.command);
  io("target", report.target);
  io("command_line", report.command_line);
  io.required("verdict", verdict);
  io("fail_on", report.fails_on);
  io("runs", report.runs);
  io.required("findings", report.findings);
  io("divergence", report.divergence);
  io("map", report.map);
  io("agreement", report.agreement);
  io("course", report.course);
  io("environment", report.environment);
  io("minimal", report.minimal);
  io("bisection", report.bisection);
  io("rerun_options", report.rerun_options);
  io.or_null("fixed_model", report.fixed_model);
  io("coverage", report.coverage);
  io("files", report.files);
  io.or_null("inconclusive", report.inconclusive);
  io.or_null("last_output", report.last_output);
  if (verdict == Verdict::Inconclusive && report.inconclusive.empty())
    report.inconclusive = "the saved report does not say why";
  io.check(verdict == report.verdict(), "its `verdict` does not follow from its findings");
}

// The top of a file that holds several.
void describe(auto& io, Reports& reports) {
  Verdict verdict = verdict_of(reports);
  describe_format(io);
  io.required("verdict", verdict);
  io.required("reports", reports);
  io.check(!reports.empty() && verdict == verdict_of(reports),
           "its `verdict` does not follow from its reports");
}

}  // namespace detcheck::fields
