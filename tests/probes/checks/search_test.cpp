#include <doctest/doctest.h>

#include <algorithm>

#include "probes/checks/checks.h"
#include "tests/probes/checks/script.h"

namespace detcheck {
namespace {

using Lines = std::vector<std::string>;

Report check(const ScriptedTarget::Program& program) {
  ScriptedTarget target(program);
  return check_run(target, {}, {});
}

// Each error as its node, and its advice if that was verified.
Lines errors_of(const Report& report) {
  Lines lines;
  for (const Finding& finding : report.findings) {
    if (finding.severity != Severity::Error) continue;
    lines.push_back(finding.site.node + (finding.fix.verified ? " <- " + finding.fix.advice : ""));
  }
  std::ranges::sort(lines);
  return lines;
}

void racy_op(Script& s, const RunSettings& settings, const std::string& node, uint64_t run) {
  const bool pinned = settings.pins.contains(pin("op:" + node));
  Op& op = s.op(node, {}, pinned ? 0 : run);
  if (!pinned) op.variation = Variation();
}

TEST_CASE("a source that wakes only once another is pinned is found") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    racy_op(s, settings, "early", run);
    if (settings.pins.contains(pin("op:early"))) racy_op(s, settings, "late", run);
    s.op("w", {"early", "late"});
    s.end_step("w");
  });
  CHECK(errors_of(report) == Lines{"early <- op:early", "late <- op:late"});
}

TEST_CASE("a fix is not verified if the control passes without it") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    Op& op = s.op("w", {});
    if (run == 2 && settings.pins.empty()) op.variation = Variation();
    s.end_step("w");
  });
  CHECK(errors_of(report) == Lines{"w"});
}

TEST_CASE("each cause from outside gets its own remedy, and no needless one") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    s.outcome.unseeded = {pin("seed:python"), pin("seed:numpy")};
    s.data("vocabulary", settings.pins.contains(pin("hashseed")) ? 0 : run);
    s.data("batch", settings.pins.contains(pin("seed:python")) ? 0 : run);
    s.op("w", {"vocabulary", "batch"});
    s.end_step("w");
  });
  CHECK(errors_of(report) == Lines{"batch <- seed:python", "vocabulary <- hashseed"});
}

TEST_CASE("an op whose result leaves through a number is blamed, and not where it returns") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    racy_op(s, settings, "norm", run);
    s.op("w", {}, 0, Origin::Computed, s.value("norm"));
    s.end_step("w");
  });
  CHECK(errors_of(report) == Lines{"norm <- op:norm"});
}

TEST_CASE("a difference that probes hide still fails") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    s.op("w", {}, settings.probes == ProbeLevel::Ops ? 0 : run);
    s.end_step("w");
  });
  CHECK(report.verdict() == Verdict::Fail);
  CHECK(report.findings.at(0).site.op.empty());
}

TEST_CASE("a difference that came once still fails") {
  const Report report = check([](Script& s, const RunSettings& /*settings*/, uint64_t run) {
    s.op("w", {}, run == 2 ? 1 : 0);
    s.end_step("w");
  });
  CHECK(report.verdict() == Verdict::Fail);
}

TEST_CASE("probes that change the result give a warning, not a false fault") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t /*run*/) {
    s.op("w", {}, settings.probes == ProbeLevel::Ops ? 0 : 1);
    s.end_step("w");
  });
  CHECK(report.verdict() == Verdict::Pass);
  CHECK(report.findings.at(0).kind == FindingKind::ProbeEffect);
  CHECK(report.runs[0].fingerprint == report.runs[1].fingerprint);
}

TEST_CASE("a search that ends before it can clear the probes is inconclusive") {
  ScriptedTarget target([](Script& s, const RunSettings& settings, uint64_t /*run*/) {
    s.op("w", {}, settings.probes == ProbeLevel::Ops ? 0 : 1);
    s.end_step("w");
  });
  CHECK(check_run(target, {.max_runs = 4}, {}).verdict() == Verdict::Inconclusive);
}

TEST_CASE("an unseeded generator is named though the runs agree") {
  const Report report = check([](Script& s, const RunSettings& /*settings*/, uint64_t /*run*/) {
    s.outcome.unseeded = {pin("seed:python")};
    s.op("w", {});
    s.end_step("w");
  });
  CHECK(report.verdict() == Verdict::Pass);
  REQUIRE(report.coverage.not_seen.size() == 1);
  CHECK(report.coverage.not_seen.begin()->ends_with("seed:python"));
}

TEST_CASE("a program that only the probes break is said to be, and has not diverged") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t /*run*/) {
    s.op("w", {});
    s.end_step("w");
    if (settings.probes == ProbeLevel::Ops) {
      s.outcome.failure = "exit status 1";
    } else {
      s.end_step("w");
    }
  });
  CHECK(report.inconclusive.ends_with("with per-op probes but not in the one without"));
  CHECK(!report.divergence);
}

TEST_CASE("a run that resumes from the first one's checkpoint is inconclusive") {
  const Report report = check([](Script& s, const RunSettings& /*settings*/, uint64_t run) {
    s.outcome.files_written = {"/job/last.pt"};
    if (run > 1) s.outcome.files_read = {"/job/last.pt"};
    s.data("w", run);
    s.end_step("w");
  });
  CHECK(report.verdict() == Verdict::Inconclusive);
  CHECK(report.inconclusive.find("/job/last.pt") != std::string::npos);
}

TEST_CASE("a cache that the first run fills hides no fault") {
  const Report report = check([](Script& s, const RunSettings& settings, uint64_t run) {
    (run == 1 ? s.outcome.files_written : s.outcome.files_read) = {"/job/tokens.npy"};
    racy_op(s, settings, "w", run);
    s.end_step("w");
  });
  CHECK(errors_of(report) == Lines{"w <- op:w"});
}

TEST_CASE("a program that fails, or shows no op, never passes") {
  for (const bool fails : {false, true}) {
    const Report report = check([&](Script& s, const RunSettings& /*settings*/, uint64_t /*run*/) {
      if (fails) s.op("w", {});
      s.end_step("w");
      if (fails) s.outcome.failure = "exit status 1";
    });
    CHECK(report.verdict() == Verdict::Inconclusive);
  }
}

TEST_CASE("a cache is taken for a checkpoint only if the workers together take fewer steps") {
  const auto blames_file = [](const std::vector<int>& later_turns) {
    const Report report = check([&](Script& s, const RunSettings&, uint64_t run) {
      (run == 1 ? s.outcome.files_written : s.outcome.files_read) = {"settings.json"};
      std::map<int, int64_t> steps;
      for (const int worker : run == 1 ? std::vector{0, 1, 0, 1} : later_turns) {
        s.data("w", run);
        s.end_step("w");
        for (Event& event : std::span(s.events).last(3)) {
          event.step = steps[worker];
          event.stream.rank = worker;
        }
        ++steps[worker];
      }
    });
    return report.inconclusive.find("settings.json") != std::string::npos;
  };
  CHECK_FALSE(blames_file({0, 1, 0, 0}));
  CHECK(blames_file({0, 1, 0}));
}

}  // namespace
}  // namespace detcheck
