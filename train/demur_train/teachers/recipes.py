"""Chooses a teacher's network, augmentation and schedule from the shape of its rows."""

import math
from functools import partial
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Schema
from demur_train.inputs.distortion import Distortion, sensor_triples
from demur_train.networks.convolutional import convolutional_network, is_aligned, width_for
from demur_train.settings import TeacherSettings
from demur_train.tasks import Targets, Task

# Chosen on validation people of MotionSense and MIT-BIH, and on validation rows of MNIST.
_BATCH_SIZE = 64
_STEPS_FOR_A_ROOT_ROW = 50
_FEWEST_STEPS, _MOST_STEPS = 1500, 14_000
_MOST_EPOCHS = 200
_MOST_OVERLAP = 4.0
_KL_WEIGHT, _ROWS_FOR_FULL_WEIGHT = 0.25, 2000
# A number takes more units than a class does. Chosen on split 5 of Protein and splits 18 to 20 of
# the smaller tables in benchmarks/regression.py, none of which it reports.
_REGRESSION_HIDDEN = (96, 64, 32)


def with_regression_widths(settings: TeacherSettings) -> TeacherSettings:
    is_chosen = settings.has_hidden or settings.network == "dense"
    return settings if is_chosen else settings.model_copy(update={"hidden": _REGRESSION_HIDDEN})


def recipe_for(
    schema: Schema,
    encoding: Encoding,
    inputs: Floats,
    targets: Targets,
    task: Task,
    settings: TeacherSettings,
    has_few_owners: bool = False,
) -> dict[str, Any]:
    """The keywords of `fit_teacher` and `fit_plain`, for these encoded training rows.

    With `has_few_owners`, the rows come from a few people or devices.
    """
    if not schema.spatial_shape or settings.chosen_network == "dense":
        return {
            "task": task,
            "settings": with_regression_widths(settings) if task.quantity else settings,
        }
    has_classes, rows = targets.dtype.kind in "iu", len(inputs)
    # A number at a window's end needs the positions. A log's windows start anywhere.
    aligned = not (has_classes and schema.is_signal) or (
        schema.sampling is None and is_aligned(inputs, targets.astype(int))
    )
    # Each person's beat or stroke has its own shape, which a dense layer would learn by heart.
    reshapes = has_few_owners and aligned and has_classes and schema.is_signal
    network = partial(
        convolutional_network,
        encoding.input_shape,
        task.outputs,
        aligned=aligned and not reshapes,
        width=settings.conv_width * width_for(rows),
        hidden=settings.hidden if settings.has_hidden else (),
    )
    batch_size = settings.batch_size or _BATCH_SIZE
    steps = np.clip(_STEPS_FOR_A_ROOT_ROW * math.sqrt(rows), _FEWEST_STEPS, _MOST_STEPS)
    adapted = {
        "batch_size": batch_size,
        "epochs": min(math.ceil(steps / math.ceil(rows / batch_size)), _MOST_EPOCHS),
        "kl_weight": _KL_WEIGHT * min(1, rows / _ROWS_FOR_FULL_WEIGHT),
    }
    if schema.sampling and not has_classes and settings.teacher == "vi":
        # Windows that overlap count each reading many times, and the network would learn the
        # recordings by heart. The factor was chosen on validation engines of C-MAPSS.
        overlap = np.clip(math.sqrt(schema.spatial_shape[0] / schema.hop), 1, _MOST_OVERLAP)
        adapted["kl_weight"] *= float(overlap)
    unset = {name: value for name, value in adapted.items() if getattr(settings, name) is None}
    distortion = Distortion(encoding, aligned, sensor_triples(schema.names), reshapes)
    augments = has_classes if settings.augment is None else settings.augment
    return {
        "task": task,
        "settings": settings.model_copy(update=unset),
        "architecture": network,
        "augment": distortion.of_inputs if augments else None,
        "has_few_owners": has_few_owners,
    }
