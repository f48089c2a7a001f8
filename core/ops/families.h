#pragma once

#include <vector>

#include "core/ops/op.h"

namespace detcheck {

// Each file in this folder defines one family.
std::vector<OpDef> arithmetic_ops();
std::vector<OpDef> activation_ops();
std::vector<OpDef> selection_ops();
std::vector<OpDef> product_ops();
std::vector<OpDef> reshaping_ops();
std::vector<OpDef> movement_ops();
std::vector<OpDef> reduction_ops();
std::vector<OpDef> layer_ops();
std::vector<OpDef> convolution_ops();
std::vector<OpDef> pooling_ops();
std::vector<OpDef> resize_ops();
std::vector<OpDef> padding_ops();
std::vector<OpDef> grid_sample_ops();
std::vector<OpDef> normalization_ops();
std::vector<OpDef> ordering_ops();
std::vector<OpDef> part_ops();
std::vector<OpDef> gather_ops();
std::vector<OpDef> scatter_ops();
std::vector<OpDef> segment_ops();
std::vector<OpDef> bag_ops();
std::vector<OpDef> ctc_ops();
std::vector<OpDef> exchange_ops();

}  // namespace detcheck
