#include "probes/live/protocol.h"

namespace detcheck {
namespace {

constexpr uint8_t kNoStorage = 255;

void put_side(ByteWriter& out, const Side& side) {
  out.put(side.threads.value_or(0), side.kernels == KernelFamily::Reference);
}

}  // namespace

void put_settings(ByteWriter& out, const RunSettings& settings, uint64_t entropy) {
  out.put(settings.probes, settings.steps.value_or(-1), settings.ops_from_step, entropy, settings.replay,
          settings.provoke, settings.inspect, settings.probes_all_state);
  put_side(out, settings.side);
  out.put(settings.other_side.has_value());
  put_side(out, settings.other_side.value_or(Side{}));
  out.put_texts(settings.pins);
  out.put_text(std::filesystem::current_path().string());
}

void put_tensor(ByteWriter& out, const Tensor& tensor) {
  out.put(tensor.has_storage() ? static_cast<uint8_t>(tensor.dtype()) : kNoStorage);
  if (!tensor.has_storage()) return;
  out.put_numbers(tensor.shape());
  out.put_raw(tensor.bytes(), tensor.byte_size());
}

Tensor take_tensor(ByteReader& in) {
  const auto dtype = in.take<uint8_t>();
  if (dtype >= kDTypeNames.size()) return {};
  Shape shape;
  in.take_numbers(shape);
  Tensor tensor = Tensor::uninitialized(static_cast<DType>(dtype), std::move(shape));
  in.take_raw(tensor.byte_size()).copy(tensor.data<char>(), tensor.byte_size());
  return tensor;
}

}  // namespace detcheck
