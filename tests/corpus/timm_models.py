"""Shrunken architectures from timm, with random weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor

SIDE = 64
STAGES = (1, 1, 1, 1)
WIDTHS = (16, 16, 32, 32)
VIT = {"img_size": SIDE, "embed_dim": 32, "depth": 2, "num_heads": 2}
SHRUNKEN: dict[str, dict[str, Any]] = {
    # Convolutional.
    "resnet18": {"layers": STAGES, "channels": WIDTHS},
    "seresnext26d_32x4d": {"layers": STAGES, "channels": WIDTHS, "cardinality": 2},
    "densenet121": {"block_config": (2, 2), "growth_rate": 8},
    "convnextv2_atto": {"depths": STAGES, "dims": WIDTHS, "drop_path_rate": 0.1},
    "mobilenetv3_small_050": {},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_byobnet": {},
    # Transformers and their kin.
    "vit_tiny_patch16_224": VIT,
    "eva02_tiny_patch14_224": VIT | {"patch_size": 16},
    "cait_xxs24_224": VIT,
    "xcit_nano_12_p16_224": VIT,
    "swin_tiny_patch4_window7_224": {
        **{"img_size": SIDE, "embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
    },
    "maxvit_pico_rw_256": {"img_size": SIDE, "depths": STAGES, "embed_dim": (32, 32, 32, 32)},
    "pvt_v2_b0": {"depths": STAGES, "embed_dims": WIDTHS, "num_heads": (1, 1, 2, 2)},
    "test_mambaout": {},
}


def build(name: str) -> tuple[Any, Callable[[], Tensor]]:
    model = timm.create_model(name, pretrained=False, num_classes=10, **SHRUNKEN[name])
    loss = torch.nn.functional.cross_entropy
    return model, lambda: loss(model(torch.randn(4, 3, SIDE, SIDE)), torch.randint(10, (4,)))


MODELS = {name: partial(build, name) for name in SHRUNKEN}
