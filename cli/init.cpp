#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/write_file.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

constexpr std::string_view kStarter = R"({
  "format": 1,
  "description": "A small classifier on random data. Put your own tensors and nodes in place of these; `detcheck ops` lists the ops.",
  "seed": 0,
  "steps": 10,
  "inputs": {
    "x": {"normal": [0, 1], "shape": [32, 8]},
    "labels": {"integers": [0, 3], "shape": [32]}
  },
  "parameters": {
    "w1": {"normal": [0, 0.3], "shape": [8, 16]},
    "b1": {"fill": 0, "shape": [16]},
    "w2": {"normal": [0, 0.3], "shape": [16, 3]}
  },
  "forward": [
    {"name": "hidden", "op": "Gemm", "inputs": ["x", "w1", "b1"]},
    {"name": "active", "op": "Relu", "inputs": ["hidden"]},
    {"name": "scores", "op": "MatMul", "inputs": ["active", "w2"]},
    {"name": "loss", "op": "SoftmaxCrossEntropyLoss", "inputs": ["scores", "labels"]}
  ],
  "loss": "loss",
  "optimizer": {"type": "Adam", "lr": 0.01}
}
)";

}  // namespace

int init_command(const Arguments& arguments) {
  const std::string path = arguments.files.empty() ? "model.json" : arguments.files.front();
  if (exists(std::filesystem::symlink_status(path))) {
    throw Error(fmt::format("{}: it is there already; give `init` the name of a new file", path));
  }
  write_file(path, {kStarter});
  print(fmt::format("wrote {}\n  next    detcheck run {}\n", printable(path), printable(shell_word(path))));
  return kExitPass;
}

}  // namespace detcheck
