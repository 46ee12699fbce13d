"""The training run behind the FPGA search, which steers it by the weights of its loss."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import ABSTENTION_SCORE, PROBABILITY, Graph

_SETTLING = (0.1, 0.7)  # the shares of the run between which the damping rises from 0 to 1
# Some widths keep flipping between two numbers of bits, and each flip undoes what the weights had
# learnt. So all are fixed after this share of the run.
_WIDTHS_FIXED = 0.62
_TINY = 1e-12


def tune(
    graph: Graph,
    inputs: Floats,
    targets: Mapping[str, tuple[Floats, Floats]],
    review: Callable[[Graph | None], Mapping[str, float]],
    *,
    learned: Mapping[str, Flags],
    score_scale: float,
    epochs: int,
    steps: int,
    batch_size: int,
    learning_rate: float,
) -> None:
    """Minimise `sum(worth * loss of an output) + LUTs`. See `demur_export.job.Tuner`."""
    from demur_train.quantization_aware.network import QuantizedNetwork, Steering
    from demur_train.training.optimisation import optimise  # these import TensorFlow
    from demur_train.training.quiet_tensorflow import Tensor, tf

    network = QuantizedNetwork(graph, inputs[: 2 * batch_size], learning_rate, learned)
    first = review(None)

    def controls(worth: Mapping[str, float], done: float, before: Floats) -> Floats:
        # The best step grows as the root of the price of logic, so that much is applied at once.
        coarser = -math.log2(np.mean([worth[name] / first[name] for name in targets])) / 2
        damping = np.interp(done, _SETTLING, (0, 1))
        is_free = done < _WIDTHS_FIXED
        steering = Steering(coarser, coarser if is_free else before[1], is_free, damping)
        return np.array([*steering, *(worth[name] for name in targets)], np.float32)

    def errors(name: str, got: Tensor, wanted: Tensor) -> Tensor:
        """For each row. Twice the Kullback-Leibler divergence is about a squared error."""
        if name == PROBABILITY:
            each = 2 * wanted * tf.math.log((wanted + _TINY) / (got + _TINY))
        elif name == ABSTENTION_SCORE:  # of soft decisions to abstain
            got, wanted = ((score - graph.threshold) / score_scale for score in (got, wanted))
            each = 2 * tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(wanted), got)
        else:
            each = (got - wanted) ** 2
        return tf.reduce_sum(each, axis=1)

    def loss(arrays: dict[str, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        steering, factors = Steering(*tf.unstack(control[:4])), tf.unstack(control[4:])
        values, total = network.traced(arrays, batch[0], steering)
        for name, factor, wanted, rows in zip(
            targets, factors, batch[1::2], batch[2::2], strict=True
        ):
            total += factor * tf.reduce_mean(rows * errors(name, values[name], wanted))
        return total

    with tf.device("CPU"):
        control = tf.Variable(controls(first, 0, np.zeros(2)))
    run = optimise(
        loss,
        network.start,
        [inputs, *(each.astype(np.float32) for pair in targets.values() for each in pair)],
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        learning_rate=network.rates,
        random=np.random.default_rng(0),
        remedy="export to another format",
    )
    for epoch, (arrays, _) in enumerate(run, start=1):
        with tf.device("CPU"):
            tensors = {kind: tf.constant(each) for kind, each in arrays.items()}
            found = network.quantized(tensors, Steering(*tf.unstack(control[:4])))
        control.assign(controls(review(network.graph(found)), epoch / epochs, control.numpy()))
