"""The training run behind the FPGA search, which steers it by the weights of its loss."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import ABSTENTION_SCORE, PROBABILITY, Graph
from demur_train.networks.parameters import Key

_SETTLING = (0.45, 0.8)  # the shares of the run between which the damping rises from 0 to 1
_TINY = 1e-12


def tune(
    graph: Graph,
    inputs: Floats,
    targets: Mapping[str, tuple[Floats, Floats]],
    review: Callable[[Graph | None], tuple[Mapping[str, float], float]],
    *,
    learned: Mapping[Key, Flags],
    cost_weights: Mapping[str, float],
    score_scale: float,
    epochs: int,
    steps: int,
    batch_size: int,
    learning_rate: float,
) -> None:
    """Minimise `sum(weight * error of an output) / price + LUTs`. See `demur_export.job.Tuner`."""
    from demur_train.quantization_aware.network import QuantizedNetwork
    from demur_train.training.optimisation import optimise  # these import TensorFlow
    from demur_train.training.quiet_tensorflow import Tensor, tf

    network = QuantizedNetwork(graph, inputs[: 2 * batch_size], learning_rate, learned)
    weights, first_price = review(None)

    def controls(weights: Mapping[str, float], price: float, done: float) -> Floats:
        # The best step grows as the root of the price, so that much is applied at once.
        coarser = math.log2(price / first_price) / 2
        damping = np.interp(done, _SETTLING, (0, 1))
        return np.array([coarser, damping, *(weights[name] / price for name in targets)], "f4")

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
        coarser, damping, *factors = tf.unstack(control)
        values, total = network.traced(arrays, batch[0], coarser, damping, cost_weights)
        for name, factor, wanted, rows in zip(
            targets, factors, batch[1::2], batch[2::2], strict=True
        ):
            total += factor * tf.reduce_mean(rows * errors(name, values[name], wanted))
        return total

    with tf.device("CPU"):
        control = tf.Variable(controls(weights, first_price, 0))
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
            found = network.quantized({k: tf.constant(x) for k, x in arrays.items()}, control[0])
        weights, price = review(network.graph(found))
        control.assign(controls(weights, price, epoch / epochs))
