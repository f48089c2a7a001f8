#include "reports/json_report.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace detcheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

// The library would write these as null.
Json number(std::optional<double> value) {
  if (!value) return nullptr;
  if (std::isnan(*value)) return "nan";
  if (std::isinf(*value)) return *value > 0 ? "inf" : "-inf";
  return *value;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class Items, class Convert>
Json list_of(const Items& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json run_json(const RunSummary& run) {
  return {{"device", run.device},
          {"gpu", text_or_null(run.gpu)},
          {"kernels", run.kernels},
          {"isa", run.isa},
          {"threads", run.threads},
          {"steps", run.steps},
          {"losses", list_of(run.losses, number)},
          {"fingerprint", run.fingerprint ? Json(fmt::format("{:016x}", *run.fingerprint)) : Json()},
          {"step_seconds", run.step_seconds}};
}

Json link_json(const ChainLink& link) {
  return {{"node", link.site.node},
          {"op", link.site.op},
          {"phase", name_of(link.site.phase)},
          {"step", link.step},
          {"source", link.site.source},
          {"what", link.what},
          {"element", link.element ? Json(*link.element) : Json()},
          {"values", text_or_null(link.values)}};
}

Json row_json(const InputRow& row) {
  return {{"input", row.input}, {"step", row.step}, {"in_batch", row.in_batch}, {"in_data", row.in_data}};
}

Json shrunk_json(const Shrunk& size) {
  return {{"steps", size.steps}, {"nodes", size.nodes}, {"rows", size.rows}};
}

Json bisection_json(const Bisection& bisection) {
  return {{"mode", std::array{"shrink", "pin", "vary"}[static_cast<size_t>(bisection.mode)]},
          {"pin", text_or_null(bisection.pin)},
          {"candidates", bisection.candidates},
          {"others", bisection.others},
          {"trials", bisection.trials},
          {"unknown_trials", bisection.unknown_trials},
          {"repeats", bisection.repeats}};
}

Json size_json(const Difference& size) {
  return {{"differing", size.differing},        {"total", size.total},           {"worst", size.worst},
          {"first", number(size.first)},        {"second", number(size.second)}, {"ulps", size.ulps},
          {"relative", number(size.relative())}};
}

Json errors_json(const SideErrors& errors) {
  return {{"first", number(errors.first)}, {"second", number(errors.second)}};
}

Json launch_json(const KernelLaunch& launch) {
  return {{"name", launch.name},
          {"grid", launch.grid},
          {"block", launch.block},
          {"stream", launch.stream},
          {"microseconds", launch.microseconds},
          {"step", launch.step}};
}

Json finding_json(const Finding& finding) {
  const Site& site = finding.site;
  Json evidence;
  if (finding.evidence) evidence = *finding.evidence == Evidence::Observed ? "observed" : "provoked";
  return {{"id", id_of(finding)},
          {"kind", name_of(finding.kind)},
          {"severity", name_of(finding.severity)},
          {"evidence", evidence},
          {"node", site.node},
          {"op", site.op},
          {"kernel", site.kernel},
          {"phase", name_of(site.phase)},
          {"step", finding.step},
          {"rank", finding.stream},
          {"source", site.source},
          {"module", site.module},
          {"stack", site.stack},
          {"tensors", finding.tensors},
          {"seen", finding.seen},
          {"size", finding.size ? size_json(*finding.size) : Json()},
          {"errors", finding.errors ? errors_json(*finding.errors) : Json()},
          {"cause", finding.cause},
          {"launches", list_of(finding.launches, launch_json)},
          {"other_launches", finding.other_launches ? list_of(*finding.other_launches, launch_json) : Json()},
          {"note", site.note},
          {"chain", list_of(finding.chain, link_json)},
          {"row", finding.row ? row_json(*finding.row) : Json()},
          {"approximate", finding.approximate},
          {"fix",
           {{"advice", finding.fix.advice},
            {"verified", finding.fix.verified},
            {"time_ratio", number(finding.fix.time_ratio)}}},
          {"reproducer", text_or_null(finding.reproducer)},
          {"shrunk", finding.shrunk ? shrunk_json(*finding.shrunk) : Json()}};
}

Json divergence_json(const Divergence& divergence) {
  const auto point_json = [](const GapPoint& point) {
    return Json{{"step", point.step}, {"loss", number(point.loss)}, {"parameters", number(point.parameters)}};
  };
  return {{"step", divergence.step},
          {"tensors", divergence.tensors},
          {"provoked", divergence.provoked},
          {"growth", list_of(divergence.growth, point_json)}};
}

Json coverage_json(const Coverage& coverage) {
  return {{"runs", coverage.runs},        {"ranks", coverage.streams},
          {"ops", coverage.ops},          {"replays", coverage.replays},
          {"tensors", coverage.probes},   {"skipped_updates", coverage.skipped_steps},
          {"not_seen", coverage.not_seen}};
}

}  // namespace

std::string json_report(const Report& report, Verdict verdict) {
  const auto difference_json = [](const EnvironmentDifference& difference) {
    return Json{{"name", difference.name}, {"first", difference.first}, {"second", difference.second}};
  };
  const Json json = {{"format", kFormat},
                     {"command", report.command},
                     {"target", report.target},
                     {"verdict", name_of(verdict)},
                     {"runs", list_of(report.runs, run_json)},
                     {"findings", list_of(report.findings, finding_json)},
                     {"divergence", report.divergence ? divergence_json(*report.divergence) : Json()},
                     {"environment", list_of(report.environment, difference_json)},
                     {"minimal", report.minimal},
                     {"bisection", report.bisection ? bisection_json(*report.bisection) : Json()},
                     {"rerun_options", report.rerun_options},
                     {"fixed_model", text_or_null(report.fixed_model)},
                     {"coverage", coverage_json(report.coverage)},
                     {"inconclusive", text_or_null(report.inconclusive)},
                     {"last_output", text_or_null(report.last_output)}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace detcheck
