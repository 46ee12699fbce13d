"""Convolutional models on people whom training never saw, beside a Keras network and extra trees.

    python benchmarks/signals.py DATA RUNS [--seeds 0,1,2] [--parts motionsense:model,...]

Teachers are kept in RUNS, so a part that is run again only distills.
"""

import argparse
import functools
import math
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score

from demur import BayesianClassifier
from demur.data.loading import load_training_data
from demur.data.tables.rows import early_stopping_half
from demur.data.unknown import without_unknown
from demur.evaluation.fidelity import fidelity_figures
from demur.model import distill_by_rule, rule_on_split
from demur.settings import Settings, validated
from demur_export.c.integer import load, stored_model
from demur_export.devices import device_cost
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, PROBABILITY
from demur_runtime.graph import operations as op
from demur_train.networks.architecture import values_of
from demur_train.progress import silent
from measuring import print_table, timed_demur

ACTIVITIES = ("downstairs", "jogging", "sitting", "standing", "upstairs", "walking")
FIDELITY_ROWS = 400
FEW_ROWS = 2000  # for the head, in the parts that do not judge it
MOTIONSENSE = {"target": "activity", "window": 128, "hop": 64}


def source(name, data, runs):
    """The training file, and the settings that name the test file."""
    if name == "mnist":
        return data / "mnist/mnist.npz", {}
    if name == "mitbih":
        return data / "mitbih/ds1.npz", {"test": data / "mitbih/ds2.npz", "network": "conv"}
    if not (runs / "test.parquet").exists():
        log = pd.read_csv(data / "motionsense/log.csv.xz")
        log[log.subject % 4 > 0].to_parquet(runs / "train.parquet", index=False)
        log[log.subject % 4 == 0].to_parquet(runs / "test.parquet", index=False)
    return runs / "train.parquet", {**MOTIONSENSE, "test": runs / "test.parquet"}


@functools.lru_cache(1)
def loaded(name, data, runs, seed):
    path, given = source(name, data, runs)
    settings = validated(Settings, {**given, "seed": seed})
    return load_training_data([path], settings, settings.chosen_network), settings


def trained(name, data, runs, seed, unknown=()):
    """The steps of `demur train`, without its plain network."""
    dataset, settings = loaded(name, data, runs, seed)
    dataset = without_unknown(dataset, unknown)
    folder, split = runs / "-".join([name, *unknown, str(seed)]), dataset.split
    if not folder.exists():
        stopping = early_stopping_half(split.validation)
        blank = BayesianClassifier.from_settings(settings, seed)
        blank.fit_rows(dataset.schema, split.training, stopping, seed).save(folder)
    return BayesianClassifier.load(folder), split, settings


def distilled(teacher, split, settings, **changes):
    settings = settings.model_copy(update=changes)
    rule = rule_on_split(settings, teacher.schema_, split, lambda: teacher)
    return distill_by_rule(teacher, rule, settings, settings.seed, silent)


def declined(graph, ordinary, odd):
    """Percent of `odd` rows declined by the model and by confidence, at 5% of `ordinary` ones."""

    def scores(features):
        probability, score = graph.values(features, PROBABILITY, ABSTENTION_SCORE)
        guarded = graph.encoding.declines(features)
        return np.stack([np.where(guarded, 1e30, score[:, 0]), -probability.max(axis=1)])

    return 100 * (scores(odd) > np.quantile(scores(ordinary), 0.95, axis=1)[:, None]).mean(axis=1)


def keras_answers(teacher, split, seed):
    """The same layers and epochs, with Adam, and with no prior and no augmentation."""
    import keras

    keras.utils.set_random_seed(seed)
    layers = [keras.Input(teacher.encoding_.input_shape)]
    for node in teacher.teacher_.central_network:
        if isinstance(node, op.Conv):
            shape = len(node.bias), node.size, node.stride
            layers.append(keras.layers.Conv2D(*shape, "same", activation="relu"))
        elif isinstance(node, op.Dense):
            layers.append(keras.layers.Dense(len(node.bias), "relu" if node.relu else None))
        elif isinstance(node, op.Reshape):
            layers.append(keras.layers.Reshape(node.shape))
        else:
            layers.append(keras.layers.GlobalAveragePooling2D())
    network, rows = keras.Sequential(layers), len(split.training)
    epochs = math.ceil(50 * math.sqrt(rows) / math.ceil(rows / 64))
    rate = keras.optimizers.schedules.CosineDecay(2e-3, epochs * math.ceil(rows / 64))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=64)
    inputs = teacher.encoding_.inputs
    network.fit(inputs(split.training.features), split.training.labels, 64, epochs, verbose=0)
    return network.predict(inputs(split.test.features), 512, verbose=0).argmax(axis=1)


def trees_answers(teacher, split, seed):
    """On each channel's statistics; for beats and images, also on the means of eight values."""

    def statistics(features):
        x = features.reshape(len(features), -1, teacher.encoding_.columns)
        parts = [x.mean(1), x.std(1), np.abs(np.diff(x, axis=1)).mean(1)]
        parts += list(np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=1))
        if teacher.schema_.sampling is None:
            parts.append((x - np.median(x, 1, keepdims=True)).reshape(len(x), -1, 8).mean(2))
        return np.hstack(parts)

    trees = ExtraTreesClassifier(100, random_state=seed)
    trees.fit(statistics(split.training.features), split.training.labels)
    return trees.predict(statistics(split.test.features))


def model_answers(teacher, split, _):
    """A model's classifier is the teacher's central network, so this needs no distilling."""
    inputs = teacher.encoding_.inputs(split.test.features)
    return values_of(teacher.teacher_.central_network, inputs, LOGITS)[0].argmax(axis=1)


def quality(answers_of, name, data, runs, seed):
    teacher, split, _ = trained(name, data, runs, seed)
    answers, labels = answers_of(teacher, split, seed), split.test.labels
    f1 = f1_score(labels, answers, average="macro")
    return {"Accuracy, %": 100 * np.mean(answers == labels), "Macro F1, %": 100 * f1}


def fidelity(name, data, runs, seed):
    teacher, split, settings = trained(name, data, runs, seed)
    rows = np.random.default_rng(0).permutation(len(split.test))[:FIDELITY_ROWS]
    found = fidelity_figures(
        teacher, distilled(teacher, split, settings), split.test.features[rows]
    )
    return {"Fidelity": found["fidelity"], "Samples' worth": found["samples_worth"]}


def integer(name, data, runs, seed):
    teacher, split, settings = trained(name, data, runs, seed)
    out, test = runs / f"{name}-{seed}-model", split.test
    distilled(teacher, split, settings, student_rows=FEW_ROWS).export(out, "c-int")
    graph = stored_model(out / "c-int").graph
    right = load(out / "c-int")(test.features).probability.argmax(axis=1) == test.labels
    cost = device_cost(graph, "cortex-m4", test.features[:2])
    return {"Accuracy, %": 100 * right.mean(), **cost._asdict()}


def odd(name, data, runs, seed):
    """Paced beats, or the phone turned by half a turn about z, which reverses x and y."""
    teacher, split, settings = trained(name, data, runs, seed)
    ordinary = split.test.features[:: 1 + len(split.test) // 6000]
    if name == "mitbih":
        rows = np.load(data / "mitbih/paced.npz")["x"].astype(np.float32)
    else:
        rows = ordinary * np.resize(np.float32([-1, -1, 1]), ordinary.shape[1])
    graph = distilled(teacher, split, settings, student_rows=FEW_ROWS).graph
    by_model, by_confidence = declined(graph, ordinary, rows)
    own = 100 * graph.run(ordinary).abstain.mean()
    return {"Declined, %": by_model, "By confidence, %": by_confidence, "Ordinary rows, %": own}


def left_out(name, data, runs, seed):
    whole, figures = trained(name, data, runs, seed)[1].test, {}
    for label, activity in enumerate(ACTIVITIES):
        model = distilled(*trained(name, data, runs, seed, [activity]), student_rows=FEW_ROWS)
        known, new = (whole.features[(whole.labels == label) == side] for side in (False, True))
        figures[activity], figures[f"{activity}, by confidence"] = declined(model.graph, known, new)
    by_model, by_confidence = np.reshape(list(figures.values()), (-1, 2)).mean(axis=0)
    return figures | {"Mean": by_model, "Mean, by confidence": by_confidence}


def build(_, data, runs, seed):
    options = [part for name, value in MOTIONSENSE.items() for part in (f"--{name}", value)]
    options += ["--to", "c-int", "--device", "cortex-m4", "--max-flash", "64k", "--seed", seed]
    log, out = data / "motionsense/log.csv.xz", runs / "build"
    seconds, gigabytes = timed_demur("build", log, *options, "--out", out, "--force")
    return {"Seconds": seconds, "Gigabytes": gigabytes}


FOR_ALL = {
    "model": functools.partial(quality, model_answers),
    "trees": functools.partial(quality, trees_answers),
    "keras": functools.partial(quality, keras_answers),
    "fidelity": fidelity,
    "integer": integer,
}
PARTS = {
    "motionsense": FOR_ALL | {"odd": odd, "left-out": left_out, "build": build},
    "mitbih": FOR_ALL | {"odd": odd},
    "mnist": FOR_ALL,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--parts", default=",".join(f"{n}:{p}" for n in PARTS for p in PARTS[n]))
    arguments = parser.parse_args()
    arguments.runs.mkdir(parents=True, exist_ok=True)
    seeds = [*map(int, arguments.seeds.split(","))]
    for part in arguments.parts.split(","):
        name, kind = part.split(":")
        found = [PARTS[name][kind](name, arguments.data, arguments.runs, seed) for seed in seeds]
        rows = [[title, *values.round(2)] for title, values in pd.DataFrame(found).items()]
        print_table([part, *(f"Seed {seed}" for seed in seeds)], rows)
