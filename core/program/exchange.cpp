#include "core/program/exchange.h"

#include <algorithm>

#include "core/model/pins.h"

namespace detcheck {
namespace {

Value joined(const std::vector<Value>& parts) { return emit("Concat", parts, {{"axis", int64_t{0}}}); }

Value sum_of_rows(Builder& builder, const std::vector<Contribution>& workers) {
  std::vector<Value> rows;
  std::vector<Value> indices;
  for (const Contribution& worker : workers) {
    builder.use_worker(static_cast<int>(rows.size()));
    std::vector<Value> lists;
    lists.reserve(worker.indices.size());
    for (const Value& list : worker.indices) {
      lists.push_back(emit("Reshape", {cast(list, DType::Int64), integers(list, {-1})}));
    }
    indices.push_back(emit("TouchedRows", {joined(lists), worker.parameter}));
    const Value sent = emit("Gather", {worker.gradient, indices.back()});
    rows.push_back(emit("ReceivedRows", {sent, indices.back(), worker.parameter}));
  }
  builder.use_worker(0);
  const Value all_rows = joined(rows);
  return emit("GatherGrad", {all_rows, joined(indices), workers[0].parameter}, {{"axis", int64_t{0}}});
}

Value sum_of_tensors(const std::vector<Contribution>& workers) {
  std::vector<Value> gradients(workers.size());
  std::ranges::transform(workers, gradients.begin(), &Contribution::gradient);
  return emit("SumOfWorkers", gradients);
}

}  // namespace

std::vector<Value> indices_behind(Builder& builder, Value gradient) {
  const std::vector<Instruction>& step = builder.program().step;
  std::vector<Value> indices;
  for (std::vector<Slot> terms = {gradient.slot}; !terms.empty();) {
    const auto source = std::find_if(step.rbegin(), step.rend(),
                                     [&](const Instruction& one) { return one.output == terms.back(); });
    terms.pop_back();
    const std::string_view op = source != step.rend() && source->op != nullptr ? source->op->name : "";
    if (op == "GatherGrad" && AttributeReader(source->attributes).integer("axis") == 0) {
      indices.push_back(builder.value_of(source->inputs[1]));
    } else if (op == "Add") {
      terms.insert(terms.end(), source->inputs.begin(), source->inputs.end());
    } else {
      return {};
    }
  }
  return indices;
}

void average_gradients(Builder& builder, KernelRules& rules, const std::string& parameter,
                       const std::vector<Contribution>& workers) {
  const std::string name = "reduce:" + parameter;
  builder.use_worker(0);
  builder.enter(name, "AllReduce", Phase::Reduce, builder.model().workers.line);
  builder.context().kernel = rules.choose(name, name, std::nullopt);
  // The order of arrival is one cause, however many parameters there are.
  builder.context().site.pin = kernel_pin(std::string(kEveryReduction));

  const Value sum = workers[0].indices.empty() ? sum_of_tensors(workers) : sum_of_rows(builder, workers);
  const Value mean = sum / scalar_like(sum, static_cast<double>(workers.size()));
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    builder.use_worker(static_cast<int>(worker));
    builder.store(workers[worker].gradient, mean);
  }
}

}  // namespace detcheck
