#include "probes/live/protocol.h"

namespace detcheck::protocol {

Tensor tensor_of(const std::optional<Values>& values) {
  if (!values) return {};
  Tensor tensor = Tensor::uninitialized(values->dtype, values->shape);
  values->content.copy(tensor.data<char>(), tensor.byte_size());
  return tensor;
}

std::optional<Values> values_of(const Tensor& tensor) {
  if (!tensor.has_storage()) return std::nullopt;
  return Values{tensor.dtype(), tensor.shape(), std::string(tensor.data<char>(), tensor.byte_size())};
}

Event event_of(Observed observed, int process) {
  // Each process numbers its storages from 1, so the high bits tell processes apart.
  constexpr unsigned kStorageBits = 44;
  change_storages(observed.what,
                  [&](uint64_t& storage) { storage |= static_cast<uint64_t>(process) << kStorageBits; });
  auto* scope = std::get_if<ScopeEnd>(&observed.what);
  Op* op = scope != nullptr ? &scope->call : std::get_if<Op>(&observed.what);
  if (const std::optional<Differing>& results = observed.differing; results && op != nullptr) {
    op->variation = {results->evidence, results->distinct};
    if (results->first && results->second && results->first->shape == results->second->shape)
      op->variation->difference = difference_of(tensor_of(results->first), tensor_of(results->second));
  }
  return {{.thread = observed.thread}, observed.step, std::move(observed.what)};
}

}  // namespace detcheck::protocol
