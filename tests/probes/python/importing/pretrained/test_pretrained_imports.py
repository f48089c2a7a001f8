"""Published weights at full size. `./dev models` runs these; they download weights."""

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers

# The order of a sum matters from three terms on, so one word comes that often.
TEXTS = ["The run that ends the same way as the last is the run to trust.", "The loss is NaN."]


def test_resnet18(check_export, check_training):
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    torch.manual_seed(0)  # In some batches, rounding puts a Relu's input on the other side of zero.
    check_export(model, (torch.randn(4, 3, 64, 64),), F.cross_entropy, torch.randint(1000, (4,)))
    errors = check_training()
    assert sorted(error["op"] for error in errors) == ["Conv"] * 20 + ["MaxPool"]
    for error in errors:
        assert error["source"].startswith("timm/models/resnet.py:")
        assert ("varies on CUDA" if error["op"] == "Conv" else "which repeats") in error["note"]


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("CausalLM", "distilbert/distilgpt2", {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}),
        ("MaskedLM", "distilbert/distilbert-base-uncased", {"dropout": 0, "attention_dropout": 0}),
    ],
)
def test_language_model(check_export, check_training, kind, name, settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, **settings)
    # The model's own loss is taken in float32 whatever its weights are, so it has no float64 result.
    shift = 1 if kind == "CausalLM" else 0

    def loss(output, target):
        return F.cross_entropy(output.logits[:, : -shift or None].flatten(0, 1), target[:, shift:].flatten())

    check_export(model, dict(batch), loss, labels)
    (error,) = check_training()
    assert error["op"] == "Gather" and error["source"].startswith("transformers/models/")
    assert "`embedding`, which repeats" in error["note"]
