"""Times an epoch of the variational teacher against `DenseVariational` under Keras `fit`.

python benchmarks/epoch_speed.py DATA_FOLDER
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from default_tables import load
from demur_train.inputs.scaling import fit_encoding
from demur_train.settings import TeacherSettings
from demur_train.tasks.classification import Classification
from demur_train.teachers.fitting import fit_teacher
from demur_train.training.quiet_tensorflow import quietly, tf, tfp
from measuring import print_table

EPOCHS = 21


def normal(means, scales):
    return tfp.distributions.Independent(tfp.distributions.Normal(means, scales), 1)


def keras_epochs(inputs, labels, settings):
    import tf_keras as keras

    def posterior(kernel_size, bias_size, dtype):
        size = kernel_size + bias_size
        return keras.Sequential(
            [
                tfp.layers.VariableLayer(2 * size, dtype=dtype, initializer="random_normal"),
                tfp.layers.DistributionLambda(
                    lambda values: normal(values[:size], tf.nn.softplus(values[size:] - 4))
                ),
            ]
        )

    def prior(kernel_size, bias_size, _dtype):
        return lambda _: normal(tf.zeros(kernel_size + bias_size), settings.prior_scale)

    model = keras.Sequential(
        [
            tfp.layers.DenseVariational(
                width, posterior, prior, 1 / len(inputs), kl_use_exact=True, activation=activation
            )
            for width, activation in [*((each, "relu") for each in settings.hidden), (2, None)]
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(now()))
    model.fit(inputs, labels, settings.batch_size, settings.epochs, verbose=0, callbacks=[clock])
    return ends


def demur_epochs(inputs, labels, settings):
    ends = []

    def clock(_stage, done, _total):
        if done:
            ends.append(now())

    fit_teacher(
        inputs,
        labels,
        inputs[:0],
        labels[:0],
        task=Classification(2),
        settings=settings,
        seed=0,
        progress=clock,
    )
    return ends


def now():
    return np.array([time.perf_counter(), time.process_time()])


def quickest(ends):
    """Milliseconds on the clock and of CPU time. The first epoch, which compiles, is left out."""
    return 1000 * np.min([end - start for start, end in pairwise(ends)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    dataset = load("Adult", parser.parse_args().data)
    training = dataset.split.training
    counts = [len(column.categories) for column in dataset.schema.columns]
    inputs = fit_encoding(training.features, counts).inputs(training.features)
    rows = []
    for batch_size in (128, 5000):
        settings = TeacherSettings(epochs=EPOCHS, batch_size=batch_size, kl_weight=1)
        with quietly():
            theirs = quickest(keras_epochs(inputs, training.labels, settings))
        ours = quickest(demur_epochs(inputs, training.labels, settings))
        for clock, their, our in zip(("wall", "CPU"), theirs, ours, strict=True):
            rows.append([batch_size, clock, f"{their:.0f}", f"{our:.0f}", f"{their / our:.1f}x"])
    print_table(["Batch", "Clock", "Keras, ms", "demur, ms", "Faster"], rows)


if __name__ == "__main__":
    main()
