"""Trains a small Keras transformer in a tf.function under one tool, a few steps in each turn."""

import importlib
import sys
from typing import Any

import numpy as np
from turns import take_turns

tf: Any = importlib.import_module("tensorflow")
keras: Any = importlib.import_module("keras")

BATCH, LENGTH, WORDS, WIDTH, HEADS, BLOCKS = 16, 128, 1024, 128, 4, 2


def transformer() -> Any:
    layers = keras.layers
    words = keras.Input((LENGTH,), dtype="int32")
    state = layers.Embedding(WORDS, WIDTH)(words)
    for _ in range(BLOCKS):
        normal = layers.LayerNormalization()(state)
        state += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normal, normal, use_causal_mask=True)
        hidden = layers.Dense(4 * WIDTH, "relu")(layers.LayerNormalization()(state))
        state += layers.Dense(WIDTH)(hidden)
    return keras.Model(words, layers.Dense(WORDS)(state))


def main(tool: str, threads: str, address: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    if tool == "numerics":
        tf.debugging.enable_check_numerics()
    keras.utils.set_random_seed(0)
    model, optimizer = transformer(), keras.optimizers.Adam(1e-4)
    texts = np.random.default_rng(0).integers(WORDS, size=(8, BATCH, LENGTH + 1), dtype=np.int32)

    def train(text: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(text[:, 1:], model(text[:, :-1]))
            )
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    traced = tf.function(train)
    take_turns(address, lambda step: float(traced(texts[step % len(texts)])))


if __name__ == "__main__":
    main(*sys.argv[1:])
