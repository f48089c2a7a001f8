#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/events/site.h"

// What a report draws. All of it was measured, and each figure has a bounded size.
namespace detcheck {

// Steps against nodes and probed tensors.
struct StepMap {
  // In the order that a step reaches them: ops by phase, and probed tensors by part.
  enum class Group : uint8_t {
    Init,
    Input,
    Forward,
    Loss,
    Result,
    Backward,
    Reduce,
    Gradient,
    Update,
    Parameter,
    State
  };

  // A cell's letters. docs/json-report.md says what each means.
  static constexpr std::string_view kLetters = ".-=dviInN";

  struct Column {
    int64_t first = 0;
    int64_t last = 0;
  };

  struct Row {
    Group group = Group::Forward;
    std::string name;
    std::string op;
    int64_t count = 1;                   // The neighbours that are folded into it,
    std::string last;                    // and the name of the last.
    std::optional<int64_t> first_amiss;  // The first step with a difference, a NaN or an Inf.
    std::string cells;                   // A letter for each column.
  };

  std::vector<Column> columns;
  std::vector<Row> rows;
};

// The ops round a finding's own, and along its chain.
struct Graph {
  struct Node {
    std::string node;
    std::string op;
    Phase phase = Phase::Forward;
    std::string source;
    std::optional<int64_t> first_nonfinite;  // The first step in which it wrote NaN or Inf.
    int64_t left_out = 0;                    // Its neighbours that the graph lacks.
  };

  // `to` read what `from` wrote. Both are positions in `nodes`.
  struct Edge {
    int from = 0;
    int to = 0;
  };

  std::vector<Node> nodes;  // In the order that they first ran.
  std::vector<Edge> edges;
};

// The lines of a source file round a finding's.
struct Listing {
  int first = 1;
  int marked = 1;
  std::vector<std::string> lines;
};

// Both are relative to the size of the reference's tensor.
struct Excess {
  double error = 0;
  double explained = 0;  // By rounding.
};

// How closely one program follows another.
struct Agreement {
  struct Point {
    std::string name;
    Phase phase = Phase::Forward;
    Excess excess;  // In its worst step.
  };

  int64_t boundaries = 0;  // The different tensors at the boundaries of the reference's modules, in a step.
  int64_t paired = 0;
  double worst_ratio = 0;
  // The least relative error that would have been a fault: in any tensor, and in half of them.
  double smallest_fault = 0;
  double median_fault = 0;
  std::vector<Point> points;  // In the order of a step.
};

// The course of a watched job. Each point has the highest value of its steps, on any of these ranks.
struct Course {
  using Curve = std::vector<std::optional<double>>;

  struct Layer {
    std::string name;
    Curve norms;  // Of its gradients.
  };

  int64_t steps_per_point = 1;
  Curve losses;
  std::vector<Layer> layers;
  std::string job;  // See Ranks::job.
  std::vector<int> ranks;
  int ranks_in_job = 1;
};

}  // namespace detcheck
