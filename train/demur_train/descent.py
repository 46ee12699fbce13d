"""Adam with cosine decay over one flat vector, each epoch a single XLA program."""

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

# From the parameters, a batch of each array and a seed for stateless sampling, to a scalar.
Loss = Callable[[Tensor, list[Tensor], Tensor], Tensor]

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.999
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
) -> Iterator[tuple[Floats, float]]:
    """Yield the parameters and the mean loss after each pass over the rows of `arrays`.

    `learning_rate` is one number, or one for each parameter. `remedy` ends the error that
    divergence raises.
    """
    rows = len(arrays[0])
    steps = math.ceil(rows / batch_size)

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
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
            parameters -= rates[index] * learning_rate * mean / (tf.sqrt(square) + _EPSILON)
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
        rates = _rate_factors(epoch * steps + np.arange(1.0, steps + 1), epochs * steps)
        # Only the first call compiles. Staying quiet would hide the caller's progress bar too.
        with quietly() if epoch == 0 else nullcontext(), tf.device("CPU"):
            state, total = compiled(state, data, batches, seeds, rates)
        parameters, mean_loss = state[0].numpy(), float(total) / steps
        if not (math.isfinite(mean_loss) and np.isfinite(parameters).all()):
            raise DemurError(f"training diverged in epoch {epoch + 1}; {remedy}")
        yield parameters, mean_loss


def traced_activations(network: Network, flat: Tensor, inputs: Tensor) -> list[Tensor]:
    """Each layer's output in TensorFlow, for a network's shape with the parameters `flat`."""
    pieces = tf.split(flat, [array.size for array in parameter_arrays(network)])
    values = [inputs]
    for layer, weights, bias in zip(network, pieces[::2], pieces[1::2], strict=True):
        total = values[-1] @ tf.reshape(weights, layer.weights.shape) + bias
        values.append(tf.nn.relu(total) if layer.relu else total)
    return values[1:]


def _rate_factors(steps: Floats, total: int) -> Floats:
    """Warm-up, cosine decay and Adam's bias correction, for step numbers that start at 1."""
    warm_up = np.minimum(steps / (_WARM_UP * total), 1)
    decay = (1 + np.cos(np.pi * (steps - 1) / total)) / 2
    correction = np.sqrt(1 - _SQUARE_MOMENTUM**steps) / (1 - _MOMENTUM**steps)
    return np.asarray(warm_up * decay * correction, dtype=np.float32)
