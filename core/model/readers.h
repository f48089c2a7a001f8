#pragma once

#include "core/model/field.h"
#include "core/model/model.h"

namespace detcheck {

// From a model file's JSON to its checked parts; ModelDocument is the way in.

Model read_model(const Field& root);
// `section` is the key that holds it.
TensorSpec read_tensor(const Field& declaration, std::string_view section, Seed model_seed);
Node read_node(const Field& declaration);
OptimizerSpec read_optimizer(const Field& declaration);
// Fills in the precision, start, loss scale, accumulation and clipping of a model that has its loss.
void read_training(const Field& root, Model& model);
Workers read_workers(const Field& declaration);
CheckpointRules read_checkpoint_rules(const Field& declaration);

Seed read_seed(const Field& field);
KernelFamily read_kernel_family(const Field& field);
Precision read_precision(const Field& field);

// A number, a bool, or evenly nested arrays of them.
Tensor read_values(const Field& field, DType dtype);
// The same, in the type that Operand::literal describes.
Tensor read_literal(const Field& field);

}  // namespace detcheck
