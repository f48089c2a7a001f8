#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "core/math/order.h"

namespace detcheck {

static_assert(order::kNumericsVersion == 1,
              "store the fingerprints that `detcheck selftest --json` now gives");

inline const std::map<std::string_view, uint64_t> kStoredFingerprints = {
    {"Add", 0x1ec9d4ec2ecadd39},
    {"Sub", 0x3306a4028dbc5331},
    {"Mul", 0x3bcb2aa7e7b77cb1},
    {"Div", 0x0bfb4a11099ef6ae},
    {"Pow", 0xdc70f5896545fcc8},
    {"Min", 0x795d26176956ea21},
    {"Max", 0xb11a37f50431153e},
    {"Neg", 0x8ded58f55a461cde},
    {"Abs", 0x25822346479c66ac},
    {"Sign", 0x25318edafcd62681},
    {"Relu", 0x8b56c01fee5ea429},
    {"Sqrt", 0xead76e23b1612925},
    {"Reciprocal", 0xb43dc1a4ffbd3d82},
    {"Exp", 0xc3cdf10840c418bf},
    {"Log", 0xc01bcc753c0ecf82},
    {"Tanh", 0x3224d29261884704},
    {"Sigmoid", 0xce7a45d1de149f67},
    {"Erf", 0x44b787b243bbf781},
    {"Gelu", 0x6e149bc211bf5976},
    {"GeluTanh", 0x3bd1bac21d2ee08b},
    {"Softplus", 0xbfd604ebf88b5fd4},
    {"Sin", 0x2792388ae0f7eca4},
    {"Cos", 0x4fad13a0d3c3c27f},
    {"Acos", 0x9d1a007658c8d0a9},
    {"Floor", 0xfc26eb9e46c00bea},
    {"Round", 0xd93f901298aed445},
    {"TanhGrad", 0x1ff06f3dacfa13bc},
    {"SigmoidGrad", 0x6d9b4e0cc523259e},
    {"ReluGrad", 0x8aa34b752ca50a84},
    {"GeluGrad", 0xe46414c8b36e1536},
    {"GeluTanhGrad", 0xcb17ec6c5898383f},
    {"SoftplusGrad", 0xc2fccb82afd69e47},
    {"Equal", 0x10bbabeba2a23f05},
    {"Less", 0xa7aeaa84fc8a7a3c},
    {"LessOrEqual", 0x3cc45b4077fe0a1c},
    {"Greater", 0x204d0bc3bfc93e6b},
    {"GreaterOrEqual", 0xac71fb2cfba0d331},
    {"IsNaN", 0xa9f3e0685abf31ae},
    {"IsInf", 0xc32830a25fb18d1b},
    {"And", 0x5cbec62e6c9539aa},
    {"Or", 0x3fdbf79f12049f30},
    {"Not", 0x61b980da13756bd2},
    {"Where", 0x006bc54a5d2094f9},
    {"cast", 0xfeee972202491b1e},
    {"copy", 0x7826829c77d36bfb},
    {"gather", 0xd9ad7a503a7ba44c},
    {"matmul", 0xdf12c66e807d13b5},
    {"convolve", 0x6b17b0b116172942},
    {"top", 0x1887ceebb0917ead},
    {"reduce Add", 0x555dfd13da5fd5cf},
    {"reduce Min", 0x67a04178c852e7d4},
    {"reduce Max", 0x1d9a49e76db066ba},
    {"softmax", 0x3cd1971463216d90},
    {"log softmax", 0xeccd93050ddf40b7},
    {"scatter Replace", 0x4099fa23f433b96b},
    {"scatter Add", 0xabedca4f108b8213},
    {"scatter Mul", 0xf78999a535eae2da},
    {"scatter Min", 0x18257b8d2297e9a9},
    {"scatter Max", 0x43f0cf10fb6995fb},
    {"draw normal", 0x151e1a83e178f417},
    {"draw uniform", 0xea873923d5e7faf6},
    {"draw integers", 0x05d4af427bbefae9},
};

}  // namespace detcheck
