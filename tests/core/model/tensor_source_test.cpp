#include "core/model/tensor_source.h"

#include <set>

#include "core/model/document.h"
#include "tests/core/scratch.h"
#include "tests/core/tensor/file_bytes.h"

namespace detcheck {
namespace {

// Its draws show their arguments, which real ones would hide: the two of them in turn.
class EchoBackend : public Backend {
 public:
  uint64_t last_key = 0;
  Draw::Kind last_kind{};

  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override {
    last_key = key;
    last_kind = draw.kind;
    std::vector<double> values(element_count(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? draw.first : draw.second;
    return Tensor::from_doubles(dtype, shape, values);
  }
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override {
    return draw({.first = static_cast<double>(low), .second = static_cast<double>(high)}, key, DType::Int64,
                shape);
  }
  Tensor from_host(const Tensor& tensor) override { return tensor; }
  Tensor to_host(const Tensor& tensor) override { return tensor; }
  Tensor cast(const Tensor& tensor, DType dtype) override { return tensor.converted(dtype); }

  Description describe() const override { return {}; }
  Tensor allocate(DType, Shape) override { return {}; }
  Tensor map(Fn, std::span<const Tensor>, const Shape&) override { return {}; }
  void copy(const Tensor&, const Layout&, const Tensor&, const Layout&, const Shape&) override {}
  Tensor matmul(const Product&, const KernelChoice&) override { return {}; }
  Tensor convolve(const Convolution&, const KernelChoice&) override { return {}; }
  Tensor top(const Tensor&, int64_t, bool) override { return {}; }
  Tensor reduce(Combine, const Tensor&, const KernelChoice&) override { return {}; }
  Tensor softmax(const Tensor&, bool) override { return {}; }
  Tensor gather(const Tensor&, const Tensor&) override { return {}; }
  Tensor scatter(const Scatter&, const KernelChoice&) override { return {}; }
  Digest digest(const Tensor&) override { return {}; }
};

// One input, `x`, on line 2 of dir/m.json.
struct Input {
  explicit Input(const std::string& tensor)
      : model(ModelDocument::parse("{\"inputs\": {\n\"x\": " + tensor + "}}", "dir/m.json").to_model()) {}

  // The tensor, or else the message.
  std::string at(int64_t step) {
    try {
      return text_of(source.value(step, backend));
    } catch (const Error& error) {
      return error.what();
    }
  }

  Model model;
  TensorSource source{model, model.inputs.at(0), 0};
  EchoBackend backend;
};

}  // namespace

TEST_CASE("values, fills and integer draws come in every dtype") {
  for (const std::string_view name : kDTypeNames) {
    const std::string dtype(name);
    const std::string rest = R"(, "dtype": ")" + dtype + "\"}";
    CHECK(Input(R"({"values": [[1], [0]])" + rest).at(0) == dtype + " [2,1] 1 0");
    CHECK(Input(R"({"fill": 1, "shape": [3])" + rest).at(0) == dtype + " [3] 1 1 1");
    CHECK(Input(R"({"integers": [0, 1], "shape": [2])" + rest).at(0) == dtype + " [2] 0 1");
  }
}

TEST_CASE("each source has its default dtype and shape") {
  CHECK(Input("2").at(0) == "float32 [] 2");
  CHECK(Input(R"([-0, "nan", "inf", true])").at(0) == "float32 [4] -0 nan inf 1");
  CHECK(Input(R"({"values": [1, 2, 3, 4], "shape": [2, 2]})").at(0) == "float32 [2,2] 1 2 3 4");
  CHECK(Input(R"({"values": [], "shape": [0, 3]})").at(0) == "float32 [0,3]");
  CHECK(Input(R"({"values": 9007199254740993, "dtype": "int64"})").at(0) == "int64 [] 9007199254740993");
  CHECK(Input(R"({"fill": "-inf"})").at(0) == "float32 [] -inf");
  CHECK(Input(R"({"integers": [-3, 9], "shape": [2]})").at(0) == "int64 [2] -3 9");
}

TEST_CASE("a draw passes its kind, arguments and key to the backend") {
  Input normal(R"({"normal": [1, 0.5], "shape": [2]})");
  CHECK(normal.at(3) == "float32 [2] 1 0.5");
  CHECK(normal.backend.last_kind == Draw::Kind::Normal);
  CHECK(normal.backend.last_key == normal.source.draw_key(3));
  Input uniform(R"({"uniform": [-1, 2], "shape": [2], "dtype": "float16"})");
  CHECK(uniform.at(0) == "float16 [2] -1 2");
  CHECK(uniform.backend.last_kind == Draw::Kind::Uniform);
}

TEST_CASE("a key depends on the seed, name and step, and on entropy only without a seed") {
  ModelDocument document = ModelDocument::parse(R"({"seed": 1, "inputs": {
    "a": {"normal": [0, 1]}, "b": {"normal": [0, 1]},
    "own": {"normal": [0, 1], "seed": 7}, "free": {"normal": [0, 1], "seed": null}}})",
                                                "m.json");
  const auto key = [&](size_t input, int64_t step, uint64_t entropy) {
    const Model model = document.to_model();
    return TensorSource(model, model.inputs.at(input), entropy).draw_key(step);
  };
  CHECK(key(0, 0, 0) == key(0, 0, 9));
  CHECK(key(3, 0, 0) != key(3, 0, 9));
  std::set<uint64_t> keys = {key(0, 0, 0), key(0, 1, 0), key(1, 0, 0)};
  const uint64_t own = key(2, 0, 0);
  document.set("seed", "2");
  keys.insert(key(0, 0, 0));
  CHECK(keys.size() == 4);
  document.set("seed", "null");
  CHECK(key(0, 0, 0) != key(0, 0, 9));
  CHECK(key(2, 0, 9) == own);
}

TEST_CASE("batches take consecutive rows and wrap round") {
  Input rows(R"({"values": [[1, 2], [3, 4], [5, 6]], "batch": 2})");
  CHECK(rows.at(0) == "float32 [2,2] 1 2 3 4");
  CHECK(rows.at(1) == "float32 [2,2] 5 6 1 2");
  CHECK(rows.at(INT64_MAX) == rows.at(1));
  CHECK(Input(R"({"values": [1, 2], "batch": 5})").at(1) == "float32 [5] 2 1 2 1 2");
  CHECK(Input(R"({"uniform": [3, 4], "shape": [2], "batch": 1})").at(1) == "float32 [1] 4");
}

TEST_CASE_FIXTURE(Scratch, "a table beside the model gives a matrix or a vector, and is read once") {
  write("dir/t.csv", "a,b\n1,2\n3,4\n");
  CHECK(Input(R"({"file": "t.csv", "columns": ["b"]})").at(0) == "float32 [2,1] 2 4");
  Input column(R"({"file": "t.csv", "column": "a", "dtype": "int64", "batch": 1})");
  CHECK(column.at(0) == "int64 [1] 1");
  std::filesystem::remove("dir/t.csv");
  CHECK(column.at(1) == "int64 [1] 3");
}

TEST_CASE_FIXTURE(Scratch, "{step} in a file's name gives each step its own tensor") {
  write("dir/0/x0.npy", npy_file("<i4", "(1,)", bytes_of({1})));
  write("dir/1/x1.npy", npy_file("<i4", "(2,)", bytes_of({2, 3})));
  write("dir/2/x2.npy", npy_file("<f4", "()", bytes_of({4.F})));
  Input input(R"({"file": "{step}/x{step}.npy"})");
  CHECK(input.at(1) == "int32 [2] 2 3");
  CHECK(input.at(0) == "int32 [1] 1");
  CHECK(input.at(2) ==
        "dir/m.json:2: tensor `x`: it is float32 in step 2 but int32 in step 0; "
        "set `dtype` to read every step as one type");
  CHECK(input.at(3) ==
        "dir/m.json:2: tensor `x`: dir/3/x3.npy: cannot read the file: No such file or directory");
  CHECK(Input(R"({"file": "{step}/x{step}.npy", "dtype": "int32"})").at(2) == "int32 [] 4");
  CHECK(Input(R"({"file": "2/x2.npy", "batch": 1})").at(0) ==
        "dir/m.json:2: tensor `x`: `batch` needs rows, but the shape is []");
}

TEST_CASE_FIXTURE(Scratch, "{step} in a key does too") {
  write("dir/x.safetensors", safetensors_file(R"({"x0":{"dtype":"I32","shape":[1],"data_offsets":[0,4]},
    "x1":{"dtype":"I32","shape":[0],"data_offsets":[4,4]}})",
                                              bytes_of({8})));
  Input input(R"({"file": "x.safetensors", "key": "x{step}"})");
  CHECK(input.source.dtype() == DType::Int32);
  CHECK(input.at(0) == "int32 [1] 8");
  CHECK(input.at(1) == "int32 [0]");
  CHECK(input.at(2).starts_with("dir/m.json:2: tensor `x`: dir/x.safetensors: there is no tensor `x2`"));
}

}  // namespace detcheck
