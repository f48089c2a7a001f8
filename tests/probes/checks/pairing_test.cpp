#include "probes/checks/reading/pairing.h"

#include <doctest/doctest.h>

#include "tests/probes/checks/script.h"

namespace detcheck {
namespace {

using Kind = Culprit::Kind;
using Blamed = std::vector<std::pair<std::string, Kind>>;

Blamed blamed(const std::function<void(Script&, bool second)>& program) {
  std::array<Script, 2> scripts;
  program(scripts[0], false);
  program(scripts[1], true);
  ScriptedRun first(scripts[0]);
  ScriptedRun second(scripts[1]);
  Blamed found;
  for (const Culprit& culprit : pair_ops(first, second, {.sees_all_values = false}).culprits) {
    if (!culprit.reached.empty()) found.emplace_back(culprit.site->node, culprit.kind);
  }
  return found;
}

TEST_CASE("extra, missing and reordered ops hide no source and draw no blame") {
  CHECK(blamed([](Script& s, bool second) {
          s.data("x", 1);
          if (second) s.op("logged", {"x"});
          s.op(second ? "right" : "left", {"x"}, second ? 2 : 0);
          s.op(second ? "left" : "right", {"x"}, second ? 0 : 1);
          s.op("w", {"left", "right"});
          s.end_step("w");
        }) == Blamed{{"right", Kind::Result}});
}

TEST_CASE("a plain number is not taken for a faulty op") {
  CHECK(blamed([](Script& s, bool second) {
          s.data("x", 1);
          s.op("w", {"x"}, 0, Origin::Computed, second ? 1 : 2);
          s.end_step("w");
        }) == Blamed{{"w", Kind::Arguments}});
}

TEST_CASE("operands in arrival order are blamed where they are combined") {
  CHECK(blamed([](Script& s, bool second) {
          s.data("a", 1);
          s.data("b", 2);
          s.op("sum", {second ? "a" : "b", second ? "b" : "a"});
          s.op("w", {"sum"});
          s.end_step("w");
        }) == Blamed{{"sum", Kind::Operands}});
}

TEST_CASE("a branch is blamed at its first op") {
  CHECK(blamed([](Script& s, bool second) {
          s.data("x", 1);
          if (second) s.op("flip", {"x"});
          s.op("w", {second ? "flip" : "x"});
          s.end_step("w");
        }) == Blamed{{"flip", Kind::ControlFlow}});
}

TEST_CASE("uninitialised memory counts only if it is read") {
  for (const bool read : {false, true}) {
    CHECK(blamed([&](Script& s, bool second) {
            s.op("buffer", {}, second ? 1 : 2, Origin::Allocation);
            s.data("x", 1);
            s.op("w", {read ? "buffer" : "x"});
            s.end_step("w");
          }) == (read ? Blamed{{"buffer", Kind::Allocation}} : Blamed{}));
  }
}

TEST_CASE("a difference that leaves through a number is not blamed again where it returns") {
  CHECK(blamed([](Script& s, bool second) {
          s.op("w", {}, second ? 1 : 2);
          s.end_step("w");
          s.data("rate", s.value("w"));
          s.op("w", {"w", "rate"});
          s.end_step("w");
        }) == Blamed{{"w", Kind::Result}});
}

}  // namespace
}  // namespace detcheck
