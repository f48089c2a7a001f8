#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "kernels/common/module.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/staged_backend.h"

namespace detcheck {

constexpr KernelChoice kReference{KernelFamily::Reference};
constexpr KernelChoice kNative{KernelFamily::Native};

// The emulator, unless DETCHECK_TEST_DEVICE is cuda.
inline const std::shared_ptr<Backend>& gpu_backend() {
  static const std::shared_ptr<Backend> backend = [] {
    const char* device = std::getenv("DETCHECK_TEST_DEVICE");
    const std::filesystem::path build =
        std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    return load_backend(
        build / ("detcheck-" + std::string(device != nullptr ? device : "emulated-cuda") + ".so"), 0);
  }();
  return backend;
}

// Every instruction set, each on another number of threads, then the best on one and on two.
inline const std::vector<std::shared_ptr<Backend>>& cpu_backends() {
  static const std::vector<std::shared_ptr<Backend>> backends = [] {
    std::vector<std::shared_ptr<Backend>> made;
    int threads = 7;
    for (const std::string& isa : available_isas()) {
      made.push_back(make_cpu_backend(threads, isa));
      threads -= 2;
    }
    for (const int few : {1, 2}) made.push_back(make_cpu_backend(few, available_isas().front()));
    return made;
  }();
  return backends;
}

// All take tensors in host memory.
inline std::vector<std::shared_ptr<Backend>> all_backends() {
  std::vector<std::shared_ptr<Backend>> backends = cpu_backends();
  backends.push_back(std::make_shared<StagedBackend>(gpu_backend()));
  return backends;
}

inline std::string name_of(const Backend& backend) {
  if (backend.describe().isa.empty()) return backend.describe().device;
  return backend.describe().isa + " on " + std::to_string(backend.describe().threads) + " threads";
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::memcmp(a.bytes(), b.bytes(), a.byte_size()) == 0;
}

inline double largest_gap(const Tensor& a, const Tensor& b) {
  double gap = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    if (!(std::abs(a.at(i) - b.at(i)) <= gap)) gap = std::abs(a.at(i) - b.at(i));
    if (std::isnan(gap)) break;
  }
  return gap;
}

template <class Kernel>
void check_on_all_backends(const Tensor& expected, const Kernel& kernel) {
  for (const auto& backend : all_backends()) {
    INFO(name_of(*backend));
    CHECK(same_bits(kernel(*backend), expected));
  }
}

// Floats of both signs and several magnitudes, so that the order of a sum shows in its bits.
inline Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    const uint64_t word = random();
    value = std::ldexp(static_cast<double>(word) * 0x1p-63 - 1, static_cast<int>(word % 5));
    if (dtype == DType::Bool) value = value > 0 ? 1 : 0;
  }
  return Tensor::from_doubles(dtype, shape, values);
}

inline Tensor random_rows(int64_t count, int64_t limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  Shape rows(count);
  for (int64_t& row : rows) row = static_cast<int64_t>(random() % limit);
  return Tensor::from_integers({count}, rows);
}

}  // namespace detcheck
