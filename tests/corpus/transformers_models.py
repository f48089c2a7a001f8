"""Shrunken architectures from transformers, with random weights and their own losses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

Batch = dict[str, Tensor]
# Configurations have several names for each size. Each takes those that it knows.
SIZES: dict[str, Any] = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "embedding_size", "projection_dim"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "d_inner", "ffn_dim", "hidden_dim", "ffn_hidden_size"), 64),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "intermediate_size_mlp"), 64),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "n_layer", "n_layers"), 2),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_decoder_layers"), 1),
    **dict.fromkeys(("num_attention_heads", "num_heads", "n_head", "n_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("num_key_value_heads", "num_experts_per_tok"), 2),
    **dict.fromkeys(("head_dim", "d_kv", "d_head", "patch_size", "sliding_window"), 8),
    **dict.fromkeys(("max_position_embeddings", "n_positions"), 64),
    **dict.fromkeys(("bos_token_id", "decoder_start_token_id"), 1),
    "pad_token_id": 0,
    "eos_token_id": 2,
    "vocab_size": 96,
    "image_size": 32,
}
IMAGE_TOKEN = 95


def tokens(length: int = 16) -> Tensor:
    return torch.randint(3, IMAGE_TOKEN, (2, length))


def prompt() -> Batch:
    """The second row is padded, so that masks have work to do."""
    mask = torch.arange(16) < torch.tensor([[16], [12]])
    return {"input_ids": tokens() * mask, "attention_mask": mask.long()}


def text() -> Batch:
    batch = prompt()
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def translation() -> Batch:
    return prompt() | {"labels": tokens(8)}


def pixels() -> Batch:
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def images() -> Batch:
    return pixels() | {"labels": torch.tensor([0, 1])}


def segments() -> Batch:
    return pixels() | {"labels": torch.randint(2, (2, 32, 32))}


def waves() -> Batch:
    return {"input_values": torch.randn(2, 800), "labels": tokens(5)}


def speech() -> Batch:
    return {"input_features": torch.randn(2, 8, 32), "labels": tokens(8)}


def spectrograms() -> Batch:
    return {"input_values": torch.randn(2, 32, 32), "labels": torch.tensor([0, 1])}


def pairs() -> Batch:
    return prompt() | pixels() | {"return_loss": torch.tensor(True)}


def captions() -> Batch:
    return text() | pixels()


def chat() -> Batch:
    words = torch.cat([torch.full((2, 16), IMAGE_TOKEN), tokens(8)], dim=1)
    return pixels() | {"input_ids": words, "labels": words.masked_fill(words == IMAGE_TOKEN, -100)}


def shrunken(kind: str, **own: Any) -> Any:
    make: Any = transformers.CONFIG_MAPPING[kind]
    default = make()
    known = default.to_dict()
    sizes = {key: size for key, size in SIZES.items() if key in known and not isinstance(known[key], list)}
    parts = {key: shrunken(known[key]["model_type"]).to_dict() for key in make.sub_configs if known.get(key)}
    return make(**sizes | parts | own)


def build(
    kind: str, head: str, batch: Callable[[], Batch], own: dict[str, Any]
) -> tuple[Any, Callable[[], Tensor]]:
    model = getattr(transformers, f"AutoModel{head}").from_config(shrunken(kind, **own))
    return model, lambda: model(**batch()).loss


def family(head: str, batch: Callable[[], Batch], plain: str, **special: dict[str, Any]) -> dict[str, Any]:
    kinds: dict[str, dict[str, Any]] = {kind: {} for kind in plain.split()} | special
    return {kind: partial(build, kind, head, batch, own) for kind, own in kinds.items()}


T5 = {"decoder_start_token_id": 0}
WAVES = {"conv_dim": (16, 16), "conv_kernel": (10, 3), "conv_stride": (5, 2), "num_conv_pos_embeddings": 16}
MODELS = {
    # Decoders.
    **family(
        "ForCausalLM",
        text,
        "gpt2 gpt_neox gpt_bigcode llama mistral qwen3 gemma2 phi3 olmo2 bloom falcon opt cohere",
        gptj={"rotary_dim": 4},
    ),
    # Mixtures of experts.
    **family(
        "ForCausalLM",
        text,
        "mixtral qwen2_moe olmoe granitemoe gpt_oss",
        deepseek_v3={
            **{"num_key_value_heads": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1},
            **dict.fromkeys(
                ("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8
            ),
        },
    ),
    # State-space and recurrent.
    **family(
        "ForCausalLM",
        text,
        "mamba falcon_mamba rwkv",
        mamba2={"num_heads": 8, "n_groups": 2, "state_size": 8, "chunk_size": 8},
        jamba={"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    ),
    # Encoders.
    **family(
        "ForMaskedLM",
        text,
        "bert roberta distilbert albert electra mpnet modernbert convbert fnet roformer",
        longformer={"attention_window": 4},
        **{"deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}},
    ),
    # Sequence to sequence.
    **family(
        "ForSeq2SeqLM",
        translation,
        "bart pegasus m2m_100",
        t5=T5,
        longt5=T5,
        switch_transformers=T5 | {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    ),
    # Vision.
    **family(
        "ForImageClassification",
        images,
        "vit dinov2",
        beit={"use_relative_position_bias": True},
        swinv2={"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 2, "patch_size": 4},
    ),
    **family(
        "ForSemanticSegmentation",
        segments,
        "",
        segformer={"hidden_sizes": [8, 16, 20, 32], "depths": [1, 1, 1, 1], "decoder_hidden_size": 16},
    ),
    # Audio.
    **family("ForCTC", waves, "", wav2vec2=WAVES, hubert=WAVES, wavlm=WAVES),
    **family("ForSpeechSeq2Seq", speech, "", whisper={"num_mel_bins": 8, "max_source_positions": 16}),
    **family(
        "ForAudioClassification",
        spectrograms,
        "",
        **{"audio-spectrogram-transformer": {"num_mel_bins": 32, "max_length": 32}},
    ),
    # Multimodal.
    **family("", pairs, "clip siglip"),
    **family("ForImageTextToText", captions, "blip"),
    **family("ForImageTextToText", chat, "", llava={"image_token_index": IMAGE_TOKEN}),
}
