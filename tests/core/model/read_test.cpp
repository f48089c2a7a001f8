#include "core/model/document.h"
#include "tests/core/scratch.h"

namespace detcheck {
namespace {

using Rows = std::vector<std::array<std::string, 2>>;

Model model_of(const std::string& text) { return ModelDocument::parse(text, "dir/m.json").to_model(); }

// Puts `text` on line 2, between `before` and `after`.
void check_refused(const std::string& before, const std::string& after, const std::string& subject,
                   const Rows& rows) {
  const std::string lead = "dir/m.json:2: " + subject;
  for (const auto& [text, cause] : rows) {
    std::ostringstream model;
    model << before << '\n' << text << '\n' << after;
    CHECK(error_of([&] { model_of(model.str()); }) == lead + cause);
  }
}

}  // namespace

TEST_CASE("a model has defaults, and takes comments and a byte-order mark") {
  const Model model = model_of("\xef\xbb\xbf{ // Nothing.\r\n}");
  CHECK(model.name == "m");
  CHECK(model.seed == Seed(0));
  CHECK(model.steps == 10);
  CHECK_FALSE(model.optimizer.has_value());
}

TEST_CASE("each part keeps its order and its line") {
  const Model model = model_of(R"({"name": "net", "seed": null, "steps": 1e2,
    "parameters": {"z": 1,
                   "a": 2},
    "forward": [
      {"name": "y", "op": "Neg", "inputs": ["z"]}],
    "gradients": [{"name": "g", "op": "Split", "inputs": [], "outputs": ["g", "", "h"], "source": "net.py:9"}],
    "update": [{"name": "u", "op": "Assign", "inputs": [], "when": "h", "kernel": "native",
                "allow_nonfinite": true}],
    "loss": "y",
    "kernels": {"y*": "reference", "*": "native"}})");
  CHECK(model.name == "net");
  CHECK_FALSE(model.seed.has_value());
  CHECK(model.steps == 100);
  CHECK(model.parameters.at(1).name == "a");
  CHECK(model.parameters.at(1).line == 3);
  CHECK(model.forward.at(0).source == "m.json:5");
  CHECK(model.forward.at(0).outputs == std::vector<std::string>{"y"});
  CHECK(model.gradients.at(0).source == "net.py:9");
  CHECK(model.gradients.at(0).outputs == std::vector<std::string>{"g", "", "h"});
  CHECK(model.update.at(0).when == "h");
  CHECK(model.update.at(0).kernel == KernelFamily::Native);
  CHECK(model.update.at(0).allow_nonfinite);
  CHECK(model.loss_line == 9);
  CHECK(model.kernels.at(0).pattern == "y*");
  CHECK(model.kernels.at(1).family == KernelFamily::Native);
}

TEST_CASE("literals and attributes keep the type they were written in") {
  const Model model = model_of(R"({"forward": [{"name": "y", "op": "Op",
    "inputs": ["x", "", 2, 2.0, [[1, "-inf"]], [true], -0],
    "attributes": {"i": 1, "f": 1.0, "b": true, "s": "mean", "l": [1, -1], "n": null}}]})");
  const Node& node = model.forward.at(0);
  CHECK(node.inputs.at(0).name == "x");
  CHECK_FALSE(node.inputs.at(1).literal.has_value());
  CHECK(text_of(*node.inputs.at(2).literal) == "int64 [] 2");
  CHECK(text_of(*node.inputs.at(3).literal) == "float64 [] 2");
  CHECK(text_of(*node.inputs.at(4).literal) == "float64 [1,2] 1 -inf");
  CHECK(text_of(*node.inputs.at(5).literal) == "bool [1] 1");
  CHECK(text_of(*node.inputs.at(6).literal) == "float64 [] -0");
  CHECK(node.attributes == Attributes{{"i", int64_t{1}},
                                      {"f", 1.0},
                                      {"b", int64_t{1}},
                                      {"s", "mean"},
                                      {"l", std::vector<int64_t>{1, -1}},
                                      {"n", {}}});
}

TEST_CASE("optimizers have PyTorch's arguments and defaults") {
  const auto read = [](const std::string& keys) {
    return *model_of("{\"optimizer\": {" + keys + "}}").optimizer;
  };
  CHECK(read(R"("type": "Adam")").weight_decay == 0);
  CHECK(read(R"("type": "AdamW")").weight_decay == 0.01);
  const OptimizerSpec sgd = read(R"("type": "SGD", "lr": "rate", "momentum": 0.5, "nesterov": true)");
  CHECK(sgd.lr_name == "rate");
  CHECK(sgd.momentum == 0.5);
  CHECK(sgd.nesterov);
  const OptimizerSpec adam = read(R"("type": "Adam", "lr": 2, "betas": [0.25, 0.5], "eps": 0, "when": "ok")");
  CHECK(std::array{adam.lr, adam.beta1, adam.beta2, adam.eps} == std::array{2.0, 0.25, 0.5, 0.0});
  CHECK(adam.when == "ok");
}

TEST_CASE("a syntax error gives its line and column") {
  const auto message = [](const std::string& text) { return error_of([&] { model_of(text); }); };
  CHECK(message("{\n\"steps\": 1\n  \"a\": 2}") ==
        "dir/m.json:3: syntax error at column 5: unexpected string literal; expected '}'");
  CHECK(message("{\n\"steps\": [1,").starts_with("dir/m.json:2: syntax error"));
  CHECK(message("").starts_with("dir/m.json:1: syntax error"));
  CHECK(message("[1]") == "dir/m.json:1: the model must be an object, not [1]");
  CHECK(message(std::string(100000, '[')) == "dir/m.json:1: arrays and objects are nested more than 64 deep");
  for (const std::string word : {"NaN", "nan", "Infinity", "-Infinity", "inf"}) {
    CHECK(message("{\"a\": " + word + "}").ends_with(R"(write "nan", "inf" or "-inf")"));
  }
  CHECK(error_of([] { ModelDocument::read("no/such.json"); }) ==
        "no/such.json: cannot read the file: No such file or directory");
}

TEST_CASE("a bad key of the model is refused") {
  check_refused(
      R"({"state": {"x": 1},)", "}", "",
      {{R"("stpes": 1)", "unknown key `stpes`; did you mean `steps`?"},
       {R"("state": {})", "duplicate key `state`; the first is at dir/m.json:1"},
       {R"("steps": 0)", "`steps` must be a whole number from 1 up, not 0"},
       {R"("seed": 1.5)", "`seed` must be a whole number from 0 up, not 1.5"},
       {R"("format": 2, "novelty": 1)", "`format` is 2, but this version of detcheck reads only 1"},
       {R"("forward": {})", "`forward` must be an array, not {}"},
       {R"("kernels": {"*": "referense"})", "kernels: unknown kernel `referense`; did you mean `reference`?"},
       {R"("accumulate": 4)", "`accumulate` needs a `loss`"},
       {R"("workers": {"count": 0})", "workers: `count` must be a whole number from 1 up, not 0"}});
  CHECK(model_of(R"({"steps": 3, "accumulate": 1, "workers": {"count": 1}, "clip_norm": null})").steps == 3);
}

TEST_CASE("a bad tensor is refused") {
  check_refused(
      R"({"state": {"x":)", "}}", "tensor `x`: ",
      {{R"({"fill": 1, "shpae": [1]})", "unknown key `shpae`; did you mean `shape`?"},
       {R"({"fill": 1, "dtype": "float"})", "unknown dtype `float`; did you mean `float32`?"},
       {R"({"fill": 1, "normal": [0, 1]})", "it has two sources, `fill` and `normal`; keep one"},
       {R"({"fill": [1]})", "`fill` must be one number, not [1]"},
       {R"({"fill": 1, "shape": [-1]})", "each item of `shape` must be a whole number from 0 up, not -1"},
       {R"({"fill": 1, "batch": 2})", "`batch` goes only with a tensor in `inputs`"},
       {R"({"fill": 1, "seed": 2})", "`seed` goes only with a draw: `normal`, `uniform` or `integers`"},
       {R"([[1, 2], [3]])", "the array is ragged: an array of 1 stands beside an array of 2"},
       {R"({"values": [1, 2], "shape": [3]})", "`shape` is [3], but `values` has the shape [2]"},
       {R"({"values": [2147483648], "dtype": "int32"})", "2147483648 does not fit int32"},
       {R"({"values": "nan", "dtype": "int64"})", "nan does not fit int64"},
       {R"({"values": 1e5, "dtype": "float16"})", "100000 does not fit float16"},
       {R"({"uniform": [1, 0]})", "`uniform` must be [low, high] with low below high, not [1, 0]"},
       {R"({"normal": [0, "inf"]})", R"(`normal` must be two finite numbers, not [0, "inf"])"},
       {R"({"integers": [0, 3], "dtype": "bool"})", "2 does not fit bool"},
       {R"({"integers": [0, 1000], "dtype": "bfloat16"})",
        "bfloat16 holds every whole number only up to 256; use a wider dtype for `integers`"},
       {R"({"file": "x.pt"})", R"(`file` must be a .safetensors, .npy, .npz, .csv or .tsv file, not "x.pt")"},
       {R"({"file": "x.npy", "key": "k"})", "`key` goes only with a .safetensors or .npz file"},
       {R"({"file": "x.csv", "columns": []})", "`columns` must be at least one name, not []"}});
  check_refused(
      R"({"state": {)", "}}", "tensor `x`: ",
      {{R"("x": {})", "it has no source; give one of values, fill, normal, uniform, integers, file"},
       {R"("x": {"file": "x.csv"})",
        "a table needs either `columns`, for a matrix, or `column`, for a vector"}});
}

TEST_CASE("a bad node is refused") {
  check_refused(
      R"({"state": {"x": 1}, "forward": [)", "]}", "",
      {{R"({"op": "Neg", "inputs": []})", "a node: `name` is missing"},
       {R"({"name": "y", "inputs": []})", "node `y`: `op` is missing"},
       {R"({"name": "y", "op": "Neg", "input": []})",
        "node `y`: unknown key `input`; did you mean `inputs`?"},
       {R"({"name": "y", "op": "Neg", "inputs": "x"})", R"(node `y`: `inputs` must be an array, not "x")"},
       {R"({"name": "y", "op": "Neg", "inputs": [[1, true]]})",
        "node `y`: a literal mixes bools with numbers"},
       {R"({"name": "y", "op": "Neg", "inputs": [], "attributes": {"a": 1, "a": 2}})",
        "node `y`: duplicate key `a`; the first is at dir/m.json:2"},
       {R"({"name": "x", "op": "Neg", "inputs": []})",
        "node `x`: duplicate name `x`; the tensor at dir/m.json:1 has it too"},
       {R"({"name": "y", "op": "Neg", "inputs": [], "outputs": ["y", "y"]})",
        "node `y`: duplicate name `y`; the node at dir/m.json:2 has it too"},
       {R"({"name": "step", "op": "Neg", "inputs": []})",
        "node `step`: `step` is a built-in name; choose another"},
       {R"({"name": "inf", "op": "Neg", "inputs": []})",
        "node `inf`: `inf` is a number; choose another name"}});
}

TEST_CASE("a bad optimizer is refused") {
  check_refused(
      R"({"optimizer": {)", "}}", "optimizer: ",
      {{R"("type": "Adma")", "unknown type `Adma`; did you mean `Adam`?"},
       {R"("type": "SGD", "momentun": 1)", "unknown key `momentun`; did you mean `momentum`?"},
       {R"("type": "SGD", "lr": -1)", "`lr` must be 0 or more, not -1"},
       {R"("type": "SGD", "nesterov": true)", "`nesterov` needs a `momentum` above 0 and no `dampening`"},
       {R"("type": "Adam", "betas": [0.9, 1])", "each item of `betas` must be below 1, not 1"}});
}

}  // namespace detcheck
