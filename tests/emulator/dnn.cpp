#include <cudnn.h>

#include <type_traits>
#include <vector>

#include "tests/emulator/memory.h"

namespace detcheck::emulator {
namespace {

enum Part : size_t { Images, Weights, Features };

struct Operand {
  const DnnTensor* about;
  const void* data;

  int64_t count() const { return about->shape[0] * about->shape[1] * about->shape[2] * about->shape[3]; }
  int64_t position(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return ((n * about->shape[1] + c) * about->shape[2] + h) * about->shape[3] + w;
  }
};

using Operands = std::array<Operand, 3>;

bool fit(const Operands& operands, const DnnSettings& settings) {
  const auto& x = operands[Images].about->shape;
  const auto& w = operands[Weights].about->shape;
  const auto& y = operands[Features].about->shape;
  for (const size_t axis : {0, 1}) {
    const int64_t span = (w[2 + axis] - 1) * settings.dilations[axis] + 1;
    if (y[2 + axis] != (x[2 + axis] - span) / settings.strides[axis] + 1) return false;
  }
  return x[0] == y[0] && x[1] == w[1] * settings.groups && y[1] == w[0] && w[0] % settings.groups == 0;
}

template <class T>
cudnnStatus_t compute(const Operands& operands, Part wanted, const DnnSettings& settings, const void* alpha,
                      const void* beta) {
  std::array<T*, 3> data{};
  for (const Part part : {Images, Weights, Features}) {
    data[part] = reinterpret_cast<T*>(host_range(operands[part].data, operands[part].count() * sizeof(T)));
    if (data[part] == nullptr) return CUDNN_STATUS_BAD_PARAM;
  }
  if (*static_cast<const T*>(alpha) != 1 || *static_cast<const T*>(beta) != 0)
    return CUDNN_STATUS_NOT_SUPPORTED;
  const auto& w = operands[Weights].about->shape;
  const auto& y = operands[Features].about->shape;
  const int64_t taps = w[1] * w[2] * w[3];
  std::vector<double> sums(operands[wanted].count());
  for (int64_t feature = 0; feature < operands[Features].count(); ++feature) {
    const int64_t plane = feature / y[3] / y[2];
    const int64_t filter = plane % y[1];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const std::array at = {
          operands[Images].position(
              plane / y[1], filter / (w[0] / settings.groups) * w[1] + tap / w[3] / w[2],
              feature / y[3] % y[2] * settings.strides[0] + tap / w[3] % w[2] * settings.dilations[0],
              feature % y[3] * settings.strides[1] + tap % w[3] * settings.dilations[1]),
          filter * taps + tap, feature};
      const size_t a = (wanted + 1) % 3;
      const size_t b = (wanted + 2) % 3;
      sums[at[wanted]] += double{data[a][at[a]]} * data[b][at[b]];
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) data[wanted][i] = static_cast<T>(sums[i]);
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

template <class First, class Second, class Result>
cudnnStatus_t convolve(cudnnHandle_t /*handle*/, const void* alpha, const First* first,
                       const void* first_data, const Second* second, const void* second_data,
                       const DnnSettings* settings, int algo, void* workspace, size_t bytes, const void* beta,
                       const Result* result, void* result_data) {
  const Operand a{first, first_data};
  const Operand b{second, second_data};
  const Operand c{result, result_data};
  Part wanted = Features;
  if (std::is_same_v<First, DnnFilter>) wanted = Images;
  if (std::is_same_v<Result, DnnFilter>) wanted = Weights;
  const Operands operands = std::array<Operands, 3>{{{c, a, b}, {a, c, b}, {a, b, c}}}[wanted];
  if (algo != 1 || bytes < kDnnWorkspace || host_range(workspace, bytes) == nullptr ||
      !fit(operands, *settings)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return (result->type == CUDNN_DATA_FLOAT ? compute<float> : compute<double>)(operands, wanted, *settings,
                                                                               alpha, beta);
}

template decltype(convolve<DnnTensor, DnnFilter, DnnTensor>) convolve<DnnTensor, DnnFilter, DnnTensor>;
template decltype(convolve<DnnFilter, DnnTensor, DnnTensor>) convolve<DnnFilter, DnnTensor, DnnTensor>;
template decltype(convolve<DnnTensor, DnnTensor, DnnFilter>) convolve<DnnTensor, DnnTensor, DnnFilter>;

}  // namespace detcheck::emulator
