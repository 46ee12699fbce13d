"""The one optimisation loop: Keras's optimisers and schedules, each epoch a single XLA program."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_train.networks.parameters import flatten, unflatten
from demur_train.settings.teacher import Optimizer, Schedule
from demur_train.training.quiet_tensorflow import Tensor, tf, tf_keras

Name = TypeVar("Name")
Augment = Callable[[Floats, NDArray[Any], np.random.Generator], Floats]  # of inputs and targets

# The decay rates are Keras's defaults. RMSprop adds its epsilon under the root.
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "adam": ("Adam", {"epsilon": 1e-8}),
    "rmsprop": ("RMSprop", {"epsilon": 1e-16}),
    "sgd": ("SGD", {"momentum": 0.9}),
}
_WARM_UP = 0.02  # share of all steps, in which Adam's estimates of the gradient settle


def optimise(
    loss: Callable[[dict[Name, Tensor], list[Tensor], Tensor], Tensor],
    start: Mapping[Name, Floats],
    arrays: Sequence[NDArray[Any]],
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float | Mapping[Name, float | Floats],
    random: np.random.Generator,
    remedy: str,
    optimizer: Optimizer = "adam",
    schedule: Schedule = "cosine",
    steps: int | None = None,
    clip_norm: float | None = None,
    project: Callable[[dict[Name, Tensor]], Mapping[Name, Tensor]] | None = None,
    augment: Augment | None = None,
) -> Iterator[tuple[dict[Name, Floats], float]]:
    """Yield the parameters and the mean loss after each epoch.

    `loss` takes the parameters, a batch of each of `arrays` and a seed for stateless sampling.
    It may read a `tf.Variable` that the caller changes between epochs. An epoch is one pass over
    the rows, or `steps` batches. `learning_rate` is one number, or for each parameter a number or
    an array, in which 0 freezes an entry. `project` replaces the parameters after each step, as a
    constraint or a proximal step does. `augment` makes each epoch's first array from the first
    two. `remedy` ends the error that divergence raises.
    """
    rows = len(arrays[0])
    steps = steps or math.ceil(rows / batch_size)
    rates: float | Floats = (
        flatten({name: np.broadcast_to(learning_rate[name], start[name].shape) for name in start})
        if isinstance(learning_rate, Mapping)
        else learning_rate
    )

    def step(flat: Tensor, batch: list[Tensor], seed: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(flat)
            value = loss(split(flat, start), batch, seed)
        # The optimiser moves `update` from zero at a rate of 1, so that each parameter can have a
        # rate of its own. One flat vector makes that a single kernel.
        update.assign(tf.zeros_like(flat))
        gradient = tape.gradient(value, flat)
        stepper.apply_gradients([(gradient, update)], skip_gradients_aggregation=True)
        flat += rates * update
        if project:
            projected = project(split(flat, start))
            flat = tf.concat([tf.reshape(projected[name], [-1]) for name in start], axis=0)
        return flat, value

    def run_epoch(flat: Tensor, data: list[Tensor], batches: Tensor, seeds: Tensor) -> Tensor:
        def advance(index: Tensor, flat: Tensor, total: Tensor) -> Tensor:
            flat, value = step(flat, [tf.gather(x, batches[index]) for x in data], seeds[index])
            return index + 1, flat, total + value

        return tf.while_loop(lambda index, *_: index < steps, advance, (0, flat, 0.0))[1:]

    compiled = tf.function(run_epoch, jit_compile=True, autograph=False)
    # A GPU is slower on networks this small, and its sums are not repeatable.
    with tf.device("CPU"):
        data = [tf.constant(array) for array in arrays]
        flat = tf.constant(flatten(start))
        update = tf.Variable(flat)
        stepper = _keras_optimizer(optimizer, schedule, epochs * steps, clip_norm)
        stepper.build([update])
    for epoch in range(epochs):
        # The last batch is filled up from the first, so that one compiled shape serves all.
        batches = np.resize(random.permutation(rows), (steps, batch_size)).astype(np.int32)
        seeds = random.integers(2**31, size=(steps, 2), dtype=np.int32)
        with tf.device("CPU"):
            if augment:
                data[0] = tf.constant(augment(arrays[0], arrays[1], random))
            flat, total = compiled(flat, data, batches, seeds)
        parameters, mean_loss = flat.numpy(), float(total) / steps
        if not (math.isfinite(mean_loss) and np.isfinite(parameters).all()):
            raise DemurError(f"training diverged in epoch {epoch + 1}; {remedy}")
        yield unflatten(parameters, start), mean_loss


def split(flat: Tensor, like: Mapping[Name, Floats]) -> dict[Name, Tensor]:
    """`unflatten` in TensorFlow."""
    pieces = tf.split(flat, [array.size for array in like.values()])
    return {name: tf.reshape(x, like[name].shape) for name, x in zip(like, pieces, strict=True)}


def _keras_optimizer(
    optimizer: Optimizer, schedule: Schedule, steps: int, clip_norm: float | None
) -> Any:
    """From tf-keras, which runs on TensorFlow whatever backend the user has set for Keras 3."""
    rate = 1.0
    if schedule == "cosine":
        warm_up = math.ceil(_WARM_UP * steps)
        rate = tf_keras.optimizers.schedules.CosineDecay(
            1 / warm_up, max(steps - warm_up, 1), warmup_target=1.0, warmup_steps=warm_up
        )
    name, options = _OPTIMIZERS[optimizer]
    return getattr(tf_keras.optimizers, name)(rate, clipnorm=clip_norm, **options)
