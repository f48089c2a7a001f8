#include "core/model/document.h"
#include "tests/core/scratch.h"

namespace detcheck {
namespace {

ModelDocument example() {
  return ModelDocument::parse(R"({"seed": 5,
    "parameters": {"layer.w": {"normal": [0, 1], "seed": null}},
    "forward": [{"name": "drop", "op": "Dropout", "inputs": ["layer.w"], "kernel": "native"},
                {"name": "sum", "op": "Add", "inputs": ["drop", 16.0]}],
    "kernels": {"optimizer:layer.w": "native", "sum": "native", "sum:backward": "native", "*": "native"}})",
                              "m.json");
}

std::string rules_of(const ModelDocument& document) {
  std::string text;
  for (const KernelRule& rule : document.to_model().kernels) {
    text += rule.pattern + (rule.family == KernelFamily::Reference ? "=reference " : "=native ");
  }
  return text;
}

}  // namespace

TEST_CASE("set reaches a value by dots, a pointer, a position or a node's name") {
  ModelDocument document = example();
  document.set("optimizer.type", "Adam");
  document.set("/parameters/layer.w/shape", "[2, 3]");
  document.set("forward.0.op", "Relu");
  document.set("forward.sum.inputs.1", "layer.w");
  document.set("forward.-", R"({"name": "last", "op": "Neg", "inputs": ["sum"]})");
  document.set("/state/a~1b~0", "1");
  const Model model = document.to_model();
  CHECK(model.optimizer->type == OptimizerSpec::Type::Adam);
  CHECK(model.parameters.at(0).shape == Shape{2, 3});
  CHECK(model.forward.at(0).op == "Relu");
  CHECK(model.forward.at(1).inputs.at(1).name == "layer.w");
  CHECK(model.forward.at(1).line == 4);
  CHECK(model.forward.at(2).source == "m.json (--set)");
  CHECK(model.state.at(0).name == "a/b~");
}

TEST_CASE("a bad setting is blamed on --set, not on a line") {
  const std::vector<std::array<std::string, 2>> rows = {
      {"stesp", "unknown key `stesp`; did you mean `steps`?"},
      {"seed.x", "cannot set `seed.x`: cannot put `x` inside 5, which is no object"},
      {"forward..op", "cannot set `forward..op`: the key has an empty part"},
      {"forward.2", "cannot set `forward.2`: there is no item 2; the array has 2 items, counted from 0"},
      {"forward.dorp", "cannot set `forward.dorp`: the array has no item `dorp`; did you mean `drop`?"},
      {"/a~", "cannot set `/a~`: in a JSON Pointer, write ~0 for ~ and ~1 for /"}};
  for (const auto& row : rows) {
    ModelDocument document = example();
    CHECK(error_of([&] {
            document.set(row[0], "1");
            document.to_model();
          }) == "m.json (--set): " + row[1]);
  }
}

TEST_CASE("editing a copy leaves the original alone") {
  const ModelDocument original = example();
  ModelDocument copy = original;
  copy.set("seed", "6");
  CHECK(copy.to_model().seed == Seed(6));
  CHECK(original.to_model().seed == Seed(5));
}

TEST_CASE("a pinned kernel overrides what was said of the name before") {
  ModelDocument document = example();
  for (const char* name : {"drop", "sum", "optimizer:layer.w", "optimizer:layer.w"})
    document.pin_kernel(name);
  const Model model = document.to_model();
  CHECK(model.forward.at(0).kernel == KernelFamily::Reference);
  CHECK(model.forward.at(1).kernel == KernelFamily::Reference);
  CHECK(rules_of(document) == "*=native optimizer:layer.w=reference ");

  ModelDocument plain = ModelDocument::parse("{}", "m.json");
  plain.pin_kernel("sum:backward");
  CHECK(rules_of(plain) == "sum:backward=reference ");
}

TEST_CASE("a pinned seed is the model's, or 0 if the model has none") {
  ModelDocument document = example();
  document.pin_seed("drop");
  CHECK(std::get<int64_t>(document.to_model().forward.at(0).attributes.at("seed")) == 5);
  CHECK_FALSE(document.to_model().parameters.at(0).seed.has_value());
  document.set("seed", "null");
  document.pin_seed("layer.w");
  CHECK(document.to_model().parameters.at(0).seed == Seed(0));
  CHECK(error_of([&] { document.pin_seed("v"); }) == "m.json: there is no tensor or node `v` to seed");
}

TEST_CASE("the text has one tensor or node to a line, and keeps every number as it was meant") {
  const std::string text = R"({
  "description": "a \"quoted\" é\n",
  "state": {
    "a": [16.0, 16, -0.0, 0.1, 1e-320, 9007199254740993, "nan"],
    "b": {"file": "/data/b.npy"}
  },
  "forward": [
    {"name": "y", "op": "Neg", "inputs": ["a"]}
  ],
  "update": [],
  "optimizer": {"type": "SGD", "when": null, "maximize": true}
}
)";
  CHECK(ModelDocument::parse(text, "m.json").to_text("out/m.json") == text);
}

TEST_CASE_FIXTURE(Scratch, "a model saved in another folder still finds its data") {
  namespace fs = std::filesystem;
  write("project/data/x.npy", "");
  write("project/models/m.json",
        R"({"inputs": {"x": {"file": "../data/x.npy"}, "y": {"file": "step{step}/y.npy"}}})");
  fs::create_directories("far/away");
  fs::create_directory_symlink("far/away", "linked-out");
  fs::create_directory_symlink("project/models", "linked-models");
  for (const fs::path origin : {"project/models/m.json", "linked-models/m.json"}) {
    for (const fs::path destination : {"m.json", "new/deep/m.json", "linked-out/m.json", "project/m.json"}) {
      CAPTURE(origin);
      CAPTURE(destination);
      write(destination, ModelDocument::read(origin).to_text(destination));
      const Model model = ModelDocument::read(destination).to_model();
      CHECK(fs::equivalent(model.inputs.at(0).file, "project/data/x.npy"));
      CHECK(fs::weakly_canonical(model.inputs.at(1).file) ==
            fs::canonical("project/models") / "step{step}/y.npy");
    }
  }
  fs::rename("project", "moved");
  CHECK(fs::exists(ModelDocument::read("moved/m.json").to_model().inputs.at(0).file));
}

}  // namespace detcheck
