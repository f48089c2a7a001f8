#include <zip.h>

#include "core/tensor/tensor_file.h"
#include "tests/core/scratch.h"
#include "tests/core/tensor/file_bytes.h"

namespace detcheck {
namespace {

// The tensor, or else the message.
std::string outcome(const TensorRequest& request) {
  try {
    return text_of(read_tensor_file(request));
  } catch (const Error& error) {
    return error.what();
  }
}

// The archive's bytes.
std::string npz_file(const std::vector<std::pair<std::string, std::string>>& members, int32_t method) {
  zip_t* archive = zip_open("made.zip", ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
  }
  REQUIRE(zip_close(archive) == 0);
  std::ostringstream bytes;
  bytes << std::ifstream("made.zip", std::ios::binary).rdbuf();
  return bytes.str();
}

std::string two_tensors(const std::string& bias_entry = R"("dtype":"I32","shape":[],"data_offsets":[8,12])") {
  return safetensors_file(R"({"__metadata__":{"by":"test"},"bias":{)" + bias_entry +
                              R"(},"weight":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})",
                          bytes_of({1.5F, 2.F}) + bytes_of({7}));
}

}  // namespace

TEST_CASE_FIXTURE(Scratch, "every stored type is read from every binary format") {
  const std::vector<std::array<std::string, 4>> rows = {
      {"F32", "<f4", bytes_of({1.5F, -0.F}), "float32 [2] 1.5 -0"},
      {"F64", "<f8", bytes_of({0.1, -2.0}), "float64 [2] 0.10000000000000001 -2"},
      {"F16", "<f2", bytes_of<uint16_t>({0x3e00, 0xfc00}), "float16 [2] 1.5 -inf"},
      {"BF16", "", bytes_of<uint16_t>({0x3fc0, 0x7fc0}), "bfloat16 [2] 1.5 nan"},
      {"BOOL", "|b1", bytes_of<uint8_t>({0, 255}), "bool [2] 0 1"},
      {"I8", "|i1", bytes_of<int8_t>({-128, 127}), "int32 [2] -128 127"},
      {"I16", "<i2", bytes_of<int16_t>({-300, 300}), "int32 [2] -300 300"},
      {"I32", "<i4", bytes_of({INT32_MIN, 5}), "int32 [2] -2147483648 5"},
      {"I64", "<i8", bytes_of<int64_t>({-1, INT64_MAX}), "int64 [2] -1 9223372036854775807"},
      {"U8", "|u1", bytes_of<uint8_t>({255, 1}), "int32 [2] 255 1"},
      {"U16", "<u2", bytes_of<uint16_t>({65535, 1}), "int32 [2] 65535 1"},
      {"U32", "<u4", bytes_of<uint32_t>({UINT32_MAX, 1}), "int64 [2] 4294967295 1"},
      {"U64", "<u8", bytes_of<uint64_t>({INT64_MAX, 1}), "int64 [2] 9223372036854775807 1"}};
  for (const auto& [name, descr, data, expected] : rows) {
    std::ostringstream header;
    header << R"({"x":{"dtype":")" << name << R"(","shape":[2],"data_offsets":[0,)" << data.size() << "]}}";
    write("x.safetensors", safetensors_file(header.str(), data));
    CHECK(outcome({"x.safetensors"}) == expected);
    if (descr.empty()) continue;
    write("x.npy", npy_file(descr, "(2,)", data));
    CHECK(outcome({"x.npy"}) == expected);
    write("x.npz", npz_file({{"x.npy", npy_file(descr, "(2,)", data)}}, ZIP_CM_DEFLATE));
    CHECK(outcome({"x.npz"}) == expected);
  }
}

TEST_CASE_FIXTURE(Scratch, "a .npy file may be a scalar, empty, big-endian or column-major") {
  write("x.npy", npy_file("<i4", "()", bytes_of({3})));
  CHECK(outcome({"x.npy"}) == "int32 [] 3");
  write("x.npy", npy_file("<f4", "(0, 3)", "", "True"));
  CHECK(outcome({"x.npy"}) == "float32 [0,3]");
  write("x.npy", npy_file(">i2", "(2,)", "\x01\x02\xff\xfe"));
  CHECK(outcome({"x.npy"}) == "int32 [2] 258 -2");
  write("X.NPY", npy_file("<i4", "(2, 1, 3)", bytes_of({1, 4, 2, 5, 3, 6}), "True"));
  CHECK(outcome({"X.NPY"}) == "int32 [2,1,3] 1 2 3 4 5 6");
}

TEST_CASE_FIXTURE(Scratch, "a bad .npy file is refused with its cause") {
  const std::vector<std::array<std::string, 2>> rows = {
      {"a,b\n1,2\n", "this is not a .npy file"},
      {npy_file("<i4", "(3,)", bytes_of({1})),
       "the file is truncated: a tensor of shape [3] needs 12 bytes, and it has 4 left"},
      {npy_file("<i4", "(1,)", bytes_of({1, 2})), "4 bytes are left over after a tensor of shape [1]"},
      {npy_file("<i4", "(x,)", ""), "the header is damaged: it has no valid `shape`"},
      {npy_file("<i4", "(-1,)", ""), "no tensor can have the shape [-1]"},
      {npy_file("|O", "(1,)", ""),
       "the type `|O` is not supported; save an array of floats, integers or bools"},
      {npy_file("<u8", "(1,)", bytes_of({UINT64_MAX})),
       "element [0]: 18446744073709551615 does not fit int64"}};
  for (const auto& [bytes, cause] : rows) {
    write("x.npy", bytes);
    CHECK(outcome({"x.npy"}) == "x.npy: " + cause);
  }
}

TEST_CASE_FIXTURE(Scratch, "a key picks one of several tensors") {
  write("x.safetensors", two_tensors());
  write("x.npz", npz_file({{"weight.npy", npy_file("<f4", "(1, 2)", bytes_of({1.5F, 2.F}))},
                           {"bias.npy", npy_file("<i4", "()", bytes_of({7}))}},
                          ZIP_CM_STORE));
  for (const std::string name : {"x.safetensors", "x.npz"}) {
    CHECK(outcome({name, "weight"}) == "float32 [1,2] 1.5 2");
    CHECK(outcome({name, "bias"}) == "int32 [] 7");
    CHECK(outcome({name, "wieght"}) == name + ": there is no tensor `wieght`; did you mean `weight`?");
    CHECK(outcome({name}) == name + ": `key` must say which tensor to read; the file has `weight`, `bias`");
  }
}

TEST_CASE_FIXTURE(Scratch, "damage to a safetensors header is refused") {
  write("x.safetensors", two_tensors(R"("dtype":"I32","shape":[],"data_offsets":[4,8])"));
  CHECK(outcome({"x.safetensors", "weight"}) ==
        "x.safetensors: the header is damaged: `bias` starts at byte 4 of the data instead of 8");
  write("x.safetensors", two_tensors(R"("dtype":"I32","shape":[2],"data_offsets":[8,12])"));
  CHECK(outcome({"x.safetensors", "bias"}) ==
        "x.safetensors: the header is damaged: `bias` is I32 [2], which takes 8 bytes, but it has 4");
  write("x.safetensors", two_tensors(R"("dtype":"F8_E4M3","shape":[4],"data_offsets":[8,12])"));
  CHECK(outcome({"x.safetensors", "bias"}) ==
        "x.safetensors: `bias` has the type F8_E4M3, which is not supported");
  CHECK(outcome({"x.safetensors", "weight"}) == "float32 [1,2] 1.5 2");
}

TEST_CASE_FIXTURE(Scratch, "a changed byte in a .npz file fails its checksum") {
  std::string bytes = npz_file({{"x.npy", npy_file("|u1", "(4,)", "ABCD")}}, ZIP_CM_STORE);
  write("x.npz", bytes.replace(bytes.find("ABCD"), 1, "B"));
  CHECK(outcome({"x.npz"}).starts_with("x.npz: `x`: the archive is damaged"));
}

TEST_CASE_FIXTURE(Scratch, "a file that is missing, or cut at any byte, is refused") {
  const std::string array = npy_file("<f4", "(2,)", bytes_of({1.F, 2.F}));
  const std::vector<std::array<std::string, 2>> files = {
      {"x.npy", array},
      {"x.safetensors", two_tensors()},
      {"x.npz", npz_file({{"weight.npy", array}}, ZIP_CM_DEFLATE)}};
  for (const auto& [name, bytes] : files) {
    CHECK(outcome({name}) == name + ": cannot read the file: No such file or directory");
    for (size_t size = 0; size < bytes.size(); ++size) {
      write(name, bytes.substr(0, size));
      const std::string message = outcome({name, "weight"});
      CHECK_MESSAGE(message.starts_with(name + ": the file is truncated"), message);
    }
  }
}

TEST_CASE_FIXTURE(Scratch, "a conversion may round a float but never changes a number otherwise") {
  write("x.npy", npy_file("<f8", "(1, 2)", bytes_of({1.0, 70000.5})));
  const auto as = [](DType dtype) { return outcome({.path = "x.npy", .dtype = dtype}); };
  CHECK(as(DType::BFloat16) == "bfloat16 [1,2] 1 70144");
  CHECK(as(DType::Float16) == "x.npy: element [0,1]: 70000.5 does not fit float16");
  CHECK(as(DType::Int64) == "x.npy: element [0,1]: 70000.5 does not fit int64");
  CHECK(as(DType::Bool) == "x.npy: element [0,1]: 70000.5 does not fit bool");
}

}  // namespace detcheck
