#include "core/ops/op.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/families.h"

namespace detcheck {

const std::vector<OpDef>& all_ops() {
  static const std::vector<OpDef> ops = [] {
    std::vector<OpDef> all;
    for (const auto family :
         {arithmetic_ops,  activation_ops,    selection_ops,   product_ops, reshaping_ops, movement_ops,
          reduction_ops,   layer_ops,         convolution_ops, pooling_ops, resize_ops,    padding_ops,
          grid_sample_ops, normalization_ops, ordering_ops,    part_ops,    gather_ops,    scatter_ops,
          segment_ops,     exchange_ops,      bag_ops,         ctc_ops}) {
      std::ranges::move(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, &OpDef::name);
    return all;
  }();
  return ops;
}

const OpDef* find_op(std::string_view name) {
  const auto found = std::ranges::lower_bound(all_ops(), name, {}, &OpDef::name);
  return found != all_ops().end() && found->name == name ? &*found : nullptr;
}

std::string op_name_for(const std::string& written) {
  for (const OpDef& op : all_ops()) {
    if (!op.internal && equal_but_for_case(op.name, written)) return std::string(op.name);
  }
  return written;
}

Tensor evaluate(const OpDef& op, const OpCall& call, DType result_type) {
  const auto needs_widening = [](const Tensor* operand) {
    return operand != nullptr && operand->has_storage() && is_half(operand->dtype());
  };
  if (!op.widens || std::ranges::none_of(call.operands, needs_widening)) return op.evaluate(call);

  std::vector<Tensor> widened(call.operands.size());
  std::vector<const Tensor*> operands(call.operands.begin(), call.operands.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (op.input(i).role == Role::Like || !needs_widening(operands[i])) continue;
    widened[i] = call.backend.cast(*operands[i], DType::Float32);
    operands[i] = &widened[i];
  }
  OpCall wide_call = call;
  wide_call.operands = operands;
  const Tensor result = op.evaluate(wide_call);
  return result.dtype() == result_type ? result : call.backend.cast(result, result_type);
}

}  // namespace detcheck
