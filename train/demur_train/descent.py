"""Gradient descent over one flat vector, each epoch a single XLA program."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_train.network import Network, parameter_arrays
from demur_train.quiet_tensorflow import Tensor, quietly, tf
from demur_train.settings.teacher import Optimizer, Schedule

# From the parameters, a batch of each array and a seed for stateless sampling, to a scalar.
Loss = Callable[[Tensor, list[Tensor], Tensor], Tensor]

# How much of the running mean of the gradient, and of its square, lasts a step.
_MOMENTA = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.9), "sgd": (0.9, 0.0)}
_EPSILON = 1e-8
_WARM_UP = 0.02  # share of all steps


def descend(
    loss: Loss,
    start: Floats,
    arrays: Sequence[NDArray[Any]],
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float | Floats,
    random: np.random.Generator,
    remedy: str,
    optimizer: Optimizer = "adam",
    schedule: Schedule = "cosine",
) -> Iterator[tuple[Floats, float]]:
    """Yield the parameters and the mean loss after each pass over the rows of `arrays`.

    `learning_rate` is one number, or one for each parameter. `remedy` ends the error that
    divergence raises.
    """
    rows = len(arrays[0])
    steps = math.ceil(rows / batch_size)
    momentum, square_momentum = _MOMENTA[optimizer]

    def run_epoch(
        state: list[Tensor], data: list[Tensor], batches: Tensor, seeds: Tensor, rates: Tensor
    ) -> Tensor:
        def step(index: Tensor, state: list[Tensor], total: Tensor) -> Tensor:
            parameters, mean, square = state
            batch = [tf.gather(array, batches[index]) for array in data]
            with tf.GradientTape() as tape:
                tape.watch(parameters)
                value = loss(parameters, batch, seeds[index])
            gradient = tape.gradient(value, parameters)
            mean += (1 - momentum) * (gradient - mean)
            square += (1 - square_momentum) * (gradient**2 - square)
            divisor = 1 - momentum if optimizer == "sgd" else tf.sqrt(square) + _EPSILON
            parameters -= rates[index] * learning_rate * mean / divisor
            return index + 1, [parameters, mean, square], total + value

        return tf.while_loop(lambda index, *_: index < steps, step, (0, state, 0.0))[1:]

    compiled = tf.function(run_epoch, jit_compile=True, autograph=False)
    # A GPU is slower on networks this small, and its sums are not repeatable.
    with quietly(), tf.device("CPU"):
        data = [tf.constant(array) for array in arrays]
        state = [tf.constant(start), tf.zeros_like(start), tf.zeros_like(start)]
    for epoch in range(epochs):
        # The last batch is filled up from the first, so that one compiled shape serves all.
        batches = np.resize(random.permutation(rows), (steps, batch_size)).astype(np.int32)
        seeds = random.integers(2**31, size=(steps, 2), dtype=np.int32)
        numbers = epoch * steps + np.arange(1.0, steps + 1)
        rates = _rate_factors(numbers, epochs * steps, optimizer, schedule)
        # Only the first call compiles. Staying quiet would hide the caller's progress bar too.
        with quietly() if epoch == 0 else nullcontext(), tf.device("CPU"):
            state, total = compiled(state, data, batches, seeds, rates)
        parameters, mean_loss = state[0].numpy(), float(total) / steps
        if not (math.isfinite(mean_loss) and np.isfinite(parameters).all()):
            raise DemurError(f"training diverged in epoch {epoch + 1}; {remedy}")
        yield parameters, mean_loss


def traced_activations(
    network: Network,
    flat: Tensor,
    inputs: Tensor,
    before: Callable[[int, Tensor], Tensor] = lambda _, values: values,
) -> list[Tensor]:
    """Each layer's output in TensorFlow, for a network's shape with the parameters `flat`.

    `before` may change what the layer of each index reads.
    """
    pieces = tf.split(flat, [array.size for array in parameter_arrays(network)])
    values = [inputs]
    for index, layer in enumerate(network):
        weights, bias = pieces[2 * index : 2 * index + 2]
        total = before(index, values[-1]) @ tf.reshape(weights, layer.weights.shape) + bias
        values.append(tf.nn.relu(total) if layer.relu else total)
    return values[1:]


def _rate_factors(steps: Floats, total: int, optimizer: Optimizer, schedule: Schedule) -> Floats:
    """Warm-up, decay and Adam's bias correction, for step numbers that start at 1."""
    factors = np.ones(len(steps))
    if schedule == "cosine":
        factors *= np.minimum(steps / (_WARM_UP * total), 1)
        factors *= (1 + np.cos(np.pi * (steps - 1) / total)) / 2
    if optimizer == "adam":
        momentum, square_momentum = _MOMENTA[optimizer]
        factors *= np.sqrt(1 - square_momentum**steps) / (1 - momentum**steps)
    return factors.astype(np.float32)
