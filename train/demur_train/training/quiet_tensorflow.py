"""The one place that imports TensorFlow, with its start-up messages kept from the user."""

import gc
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from demur_runtime.native_noise import native_noise_hidden

__all__ = ["Tensor", "quietly", "tf", "tf_keras", "tfp"]

Tensor = Any  # TensorFlow ships no type information


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what TensorFlow says through warnings, its loggers and the C++ runtime."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with native_noise_hidden(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Otherwise nearly half of the import's time goes to searching its new objects for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # which leaves them in the oldest generation, unsearched
        if was_enabled:
            gc.enable()


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with quietly(), _without_garbage_collection():
    import tensorflow as tf
    import tensorflow_probability as tfp
    import tf_keras

    # TensorFlow Probability loads lazily, and warns when it does.
    tfp.distributions  # noqa: B018
    # Devices and XLA each announce themselves once, when they are first used.
    with tf.device("CPU"):
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(0.0))

# Each optimisation traces an epoch of its own. From the fifth on, TensorFlow suspects a mistake.
tf.get_logger().addFilter(lambda record: "<locals>.run_epoch" not in record.getMessage())
