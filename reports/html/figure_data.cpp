#include "reports/html/figure_data.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <span>

#include "reports/json_report.h"
#include "reports/printable.h"

namespace detcheck::html {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostCurves = 4;
constexpr size_t kMostPoints = 1200;

// Runs that gave the same losses.
struct Curve {
  std::span<const double> losses;
  std::vector<size_t> runs;
};

bool is_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

std::vector<Curve> curves_of(const std::vector<RunSummary>& runs) {
  std::vector<Curve> curves;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].losses.empty()) continue;
    auto same = std::ranges::find_if(curves, [&](const Curve& curve) {
      return std::ranges::equal(curve.losses, runs[i].losses, is_same);
    });
    if (same == curves.end() && curves.size() == kMostCurves) continue;
    if (same == curves.end()) same = curves.insert(same, {runs[i].losses});
    same->runs.push_back(i);
  }
  return curves;
}

// Of each stretch of a long curve: the lowest and highest loss, the first that is not finite, and the first
// and widest gap from `reference`.
void add_telling_points(std::span<const double> losses, std::span<const double> reference, size_t stretch,
                        std::set<size_t>& points) {
  const auto gap = [&](size_t at) {
    return at < reference.size() ? std::abs(losses[at] - reference[at]) : 0;
  };
  for (size_t start = 0; start < losses.size(); start += stretch) {
    std::vector<size_t> all(std::min(stretch, losses.size() - start));
    std::iota(all.begin(), all.end(), start);
    const auto [low, high] = std::ranges::minmax(all, {}, [&](size_t at) { return losses[at]; });
    points.insert({low, high, std::ranges::max(all, {}, gap)});
    for (const auto found : {std::ranges::find_if(all, [&](size_t at) { return !std::isfinite(losses[at]); }),
                             std::ranges::find_if(all, [&](size_t at) { return gap(at) > 0; })}) {
      if (found != all.end()) points.insert(*found);
    }
  }
  points.insert(losses.size() - 1);
}

Json curves_json(const std::vector<RunSummary>& runs) {
  const std::vector<Curve> curves = curves_of(runs);
  size_t longest = 0;
  for (const Curve& curve : curves) longest = std::max(longest, curve.losses.size());
  const size_t stretch = longest <= kMostPoints ? 1 : 4 * longest / kMostPoints + 1;
  std::set<size_t> points;
  for (const Curve& curve : curves) add_telling_points(curve.losses, curves[0].losses, stretch, points);

  Json lines = Json::array();
  for (const Curve& curve : curves) {
    Json losses = Json::array();
    // One that is not finite becomes null.
    for (const size_t at : points) {
      if (at < curve.losses.size()) losses.push_back(curve.losses[at]);
    }
    lines.push_back({{"runs", curve.runs}, {"count", curve.losses.size()}, {"losses", std::move(losses)}});
  }
  return {{"points", points}, {"count", longest}, {"lines", std::move(lines)}};
}

// Names then read the same in the figures as in the rest of the page.
void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& item : json) make_printable(item);
}

}  // namespace

std::string figure_data(const Report& report, const FindingPlan& plan) {
  Report shown = report;
  shown.findings.resize(plan.in_full);
  for (RunSummary& run : shown.runs) run.losses.clear();
  Json json = json_of(std::move(shown));
  for (size_t i = 0; i < plan.in_full; ++i) json["findings"][i]["anchor"] = plan.anchors[i];
  json["curves"] = curves_json(report.runs);
  make_printable(json);
  std::string text;
  // The library leaves `</script>` as it is.
  for (const char letter : json.dump())
    text += letter == '<' ? std::string("\\u003c") : std::string(1, letter);
  return text;
}

}  // namespace detcheck::html
