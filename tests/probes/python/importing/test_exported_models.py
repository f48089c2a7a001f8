"""Small forms of real models, with random weights."""

import sysconfig
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def line_at(source):
    file, _, number = source.rpartition(":")
    path = Path(file) if Path(file).is_file() else Path(sysconfig.get_path("purelib"), file)
    return path.read_text().splitlines()[int(number) - 1]


def tokens():
    """Few words, so that they repeat, and a padded row."""
    ids = torch.randint(1, 8, (3, 12))
    mask = torch.ones_like(ids)
    ids[0, -4:] = mask[0, -4:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def test_resnet(check_export, check_training):
    model = timm.create_model("resnet18", channels=(8, 8, 16, 16), num_classes=10, zero_init_last=False)
    check_export(model, (torch.randn(4, 3, 40, 40),), F.cross_entropy, torch.randint(10, (4,)))
    errors = {error["node"]: error for error in check_training()}
    convolutions = [name for name, module in model.named_modules() if isinstance(module, nn.Conv2d)]
    assert set(errors) == {*convolutions, "maxpool"}
    assert "self.conv1(x)" in line_at(errors["layer1.0.conv1"]["source"])
    assert "varies on CUDA" in errors["layer1.0.conv1"]["note"]
    assert "self.maxpool(x)" in line_at(errors["maxpool"]["source"])
    assert "which repeats" in errors["maxpool"]["note"]


def gpt2():
    drops = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, n_positions=16, **drops)
    return transformers.GPT2LMHeadModel(config)


def distilbert():
    sizes = {"vocab_size": 50, "dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2}
    return transformers.DistilBertForMaskedLM(
        transformers.DistilBertConfig(**sizes, dropout=0, attention_dropout=0)
    )


def llama():
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    )


@pytest.mark.parametrize(
    ("make", "call"), [(gpt2, "wte("), (distilbert, "word_embeddings("), (llama, "embed_tokens(")]
)
def test_language_model(check_export, check_training, make, call):
    check_export(make().eval(), tokens())
    (error,) = check_training()
    assert error["op"] == "Gather"
    assert call in line_at(error["source"])
    assert "`embedding`, which repeats" in error["note"]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(channels_in, channels, **options):
            convolution = nn.Conv2d(channels_in, channels, 3, padding=1, **options)
            return nn.Sequential(convolution, nn.GroupNorm(2, channels), nn.LeakyReLU())

        self.top, self.middle, self.bottom = (
            block(1, 4, padding_mode="reflect"),
            block(4, 8),
            block(8, 8, groups=2),
        )
        self.up = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.joined_middle, self.joined_top, self.head = block(16, 4), block(8, 4), nn.Conv2d(4, 3, 1)

    def forward(self, image):
        top = self.top(image)
        middle = self.middle(F.max_pool2d(top, 2))
        bottom = self.bottom(F.avg_pool2d(middle, 2))
        middle = self.joined_middle(torch.cat([middle, self.up(bottom)], 1))
        doubled = F.interpolate(middle, scale_factor=2, mode="bilinear")
        return self.head(self.joined_top(torch.cat([top, doubled], 1)))


def test_unet(check_export, check_training):
    check_export(UNet(), (torch.randn(4, 1, 16, 16),), F.cross_entropy, torch.randint(3, (4, 16, 16)))
    errors = {error["op"]: error for error in check_training()}
    assert set(errors) == {"Conv", "ConvTranspose", "Resize"}
    assert "F.interpolate" in line_at(errors["Resize"]["source"])
    assert "no kernel that repeats" in errors["Resize"]["note"]
