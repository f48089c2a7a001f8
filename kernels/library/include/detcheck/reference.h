#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

// detcheck's reference kernels on the CPU. They give the same bits in every run, on any number of threads and
// any instruction set. The header needs C++17.
#pragma GCC visibility push(default)
namespace detcheck::reference {

enum class Type : uint8_t { Float32, Float64, Float16, BFloat16, Int32, Int64, Bool };

// Dense and row-major. A bool is one byte, 0 or 1.
struct Array {
  Type type = Type::Float32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  // T is float, double, int32_t or int64_t.
  template <class T>
  static Array of(const std::vector<int64_t>& sizes, const std::vector<T>& elements) {
    const auto* start = reinterpret_cast<const std::byte*>(elements.data());
    return {type_of<T>(), sizes, {start, start + elements.size() * sizeof(T)}};
  }

  template <class T>
  std::vector<T> values() const {
    if (type != type_of<T>()) throw std::runtime_error("the array has another type");
    std::vector<T> elements(bytes.size() / sizeof(T));
    if (!elements.empty()) std::memcpy(elements.data(), bytes.data(), elements.size() * sizeof(T));
    return elements;
  }

 private:
  template <class T>
  static constexpr Type type_of() {
    if constexpr (std::is_same_v<T, float>) return Type::Float32;
    if constexpr (std::is_same_v<T, double>) return Type::Float64;
    if constexpr (std::is_same_v<T, int32_t>) return Type::Int32;
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int32_t> ||
                  std::is_same_v<T, int64_t>);
    return Type::Int64;
  }
};

using Attributes = std::map<std::string, std::variant<int64_t, double, std::string, std::vector<int64_t>>>;

// The first `outputs` results of an op, which has the inputs and attributes that it has in a model file. A
// default Array skips an optional input. With 0 threads it uses every core. Several threads may call it at
// once. Throws std::runtime_error for bad input.
std::vector<Array> run(const std::string& op, const std::vector<Array>& inputs,
                       const Attributes& attributes = {}, int outputs = 1, int threads = 0);

// As in detcheck's reports and traces. It depends on the elements and their order, not on the shape.
uint64_t fingerprint(const Array& array);

// Results and fingerprints are the same wherever this is.
int numerics_version();

}  // namespace detcheck::reference
#pragma GCC visibility pop
