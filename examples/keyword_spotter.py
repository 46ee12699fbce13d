"""From an int8 keyword spotter to C for a Cortex-M4 that can say "I do not know".

Needs gcc-arm-none-eabi and qemu-system-arm. Writes into the working directory.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import demur
from demur_runtime import Predictor

WORDS = ["silence", "yes", "no"]


def synthetic_clips(count, seed):
    """Spectrograms of 49 frames × 10 bands: noise, and for a word a rising or a falling tone."""
    random = np.random.default_rng(seed)
    words = random.integers(3, size=count)
    time = np.linspace(-1, 1, 49)[:, None] - random.uniform(-0.3, 0.3, (count, 1, 1))
    pitch = (
        random.normal(4.5, 0.7, (count, 1, 1)) + np.take([0, 7, -7], words)[:, None, None] * time
    )
    loudness = (random.uniform(0.5, 3, count) * (words > 0))[:, None, None]
    tones = loudness * np.exp(-((np.arange(10) - pitch) ** 2) - 4 * time**2)
    return (tones + random.normal(0, 0.3, tones.shape))[..., None].astype(np.float32), words


def int8_spotter(clips, words, epochs):
    """What you have: a convolutional network with no dropout, as the bytes of an int8 file."""
    keras.utils.set_random_seed(0)
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input((49, 10, 1)),
            layers.Conv2D(24, (7, 4), 2, "same", activation="relu"),
            layers.SeparableConv2D(32, 3, padding="same", activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(len(WORDS), "softmax"),
        ]
    )
    network.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    network.fit(clips, words, epochs=epochs, verbose=0)
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([clip[None]] for clip in clips[:100])
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


if __name__ == "__main__":
    Path("kws.tflite").write_bytes(int8_spotter(*synthetic_clips(1500, seed=0), epochs=8))
    np.savez("clips.npz", x=synthetic_clips(1000, seed=1)[0])  # no labels

    # What demur adds.
    run = demur.train("clips.npz", None, "kws", force=True, from_="kws.tflite", classes=WORDS)
    run.distill().export(name="kws")
    clips, words = synthetic_clips(300, seed=2)
    spotter = Predictor("kws/model")
    answers, humming = spotter.predict(clips), spotter.predict(clips + np.eye(10)[1][:, None] * 1.5)
    print(f"Right on {np.mean(answers.label == np.take(WORDS, words)):.1%} of new clips")
    print(f"Declines {answers.abstain.mean():.1%}, and with a hum {humming.abstain.mean():.1%}")
    used = run.bench("cortex-m4")["c-int"]
    print(f"kws/model/c-int: {used['flash_bytes']:,} bytes of flash,", end=" ")
    print(f"{used['ram_bytes']:,} of RAM, {used['instructions']:,.0f} instructions")
    assert humming.abstain.mean() > 3 * answers.abstain.mean()
