"""Convolutional models on people whom training never saw, beside a Keras network and extra trees.

    python benchmarks/signals.py DATA RUNS [--seeds 0,1,2] [--parts motionsense,mitbih,...]

Teachers are kept in RUNS, so a part that is run again only distills.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score

from demur import BayesianClassifier
from demur.data.loading import load_training_data
from demur.data.tables.rows import early_stopping_half
from demur.evaluation.fidelity import fidelity_figures
from demur.model import distill_by_rule, rule_on_split
from demur.settings import Settings, validated
from demur_export.c.integer import stored_model
from demur_export.devices import device_cost
from demur_runtime.graph import DOUBT, PROBABILITY
from demur_runtime.graph import operations as op
from demur_train.progress import silent
from measuring import print_table, timed_demur

ACTIVITIES = ("downstairs", "jogging", "sitting", "standing", "upstairs", "walking")
FIDELITY_ROWS = 400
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


def trained(name, data, runs, seed, **changes):
    """The steps of `demur train`, without its plain network."""
    path, given = source(name, data, runs)
    settings = validated(Settings, {**given, "seed": seed, **changes})
    dataset = load_training_data([path], settings, settings.chosen_network)
    folder, split = runs / "-".join([name, *settings.unknown, str(seed)]), dataset.split
    if not folder.exists():
        stopping = early_stopping_half(split.validation)
        blank = BayesianClassifier.from_settings(settings, seed)
        blank.fit_rows(dataset.schema, split.training, stopping, seed).save(folder)
    return BayesianClassifier.load(folder), split, settings


def distilled(teacher, split, settings):
    rule = rule_on_split(settings, teacher.schema_, split, lambda: teacher)
    return distill_by_rule(teacher, rule, settings, settings.seed, silent)


def declined(graph, ordinary, odd):
    """Percent of `odd` rows declined by the model and by confidence, at 5% of `ordinary` ones."""

    def scores(features):
        probability, score = graph.values(features, PROBABILITY, DOUBT)
        guarded = graph.encoding.strays(features).any(axis=1)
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


def quality(answers, labels):
    return 100 * np.mean(answers == labels), 100 * f1_score(labels, answers, average="macro")


def model_figures(name, data, runs, seed):
    teacher, split, settings = trained(name, data, runs, seed)
    model, test = distilled(teacher, split, settings), split.test
    figures = {}
    figures["Accuracy, %"], figures["Macro F1, %"] = quality(
        model.graph.choose(model.graph.run(test.features).probability), test.labels
    )
    some = test.features[np.random.default_rng(0).permutation(len(test))[:FIDELITY_ROWS]]
    fidelity = fidelity_figures(teacher, model, some)
    figures |= {"Fidelity": fidelity["fidelity"], "Samples' worth": fidelity["samples_worth"]}
    if name == "mitbih":
        paced = np.load(data / "mitbih/paced.npz")["x"].astype(np.float32)
        figures["Paced beats declined, %"] = declined(model.graph, test.features, paced)[0]
        return figures
    if name == "motionsense":  # half a turn about the screen's normal reverses x and y
        turned = test.features * np.resize(np.float32([-1, -1, 1]), test.features.shape[1])
        figures["Upside down declined, %"] = declined(model.graph, test.features, turned)[0]
    print(name, seed, figures, flush=True)
    model.export(out := runs / f"{name}-{seed}-model", "c-int")
    integer = stored_model(out / "c-int").graph
    answers = integer.choose(integer.run(test.features).probability)
    figures["Accuracy of c-int, %"] = quality(answers, test.labels)[0]
    return figures | device_cost(integer, "cortex-m4", test.features[:2])._asdict()


def peer_figures(name, data, runs, seed):
    teacher, split, _ = trained(name, data, runs, seed)
    figures = {}
    for peer, answers in (("Trees", trees_answers), ("Keras", keras_answers)):
        accuracy, f1 = quality(answers(teacher, split, seed), split.test.labels)
        figures |= {f"{peer}: accuracy, %": accuracy, f"{peer}: macro F1, %": f1}
    return figures


def left_out_figures(data, runs, seed):
    """The head learns from few rows here, since novelty and confidence do most of the work."""
    whole = trained("motionsense", data, runs, seed)[1].test
    figures = {}
    for label, activity in enumerate(ACTIVITIES):
        steps = trained("motionsense", data, runs, seed, unknown=activity, student_rows=2000)
        known, odd = (whole.features[(whole.labels == label) == side] for side in (False, True))
        figures[activity], figures[f"{activity}, by confidence"] = declined(
            distilled(*steps).graph, known, odd
        )
    model, confidence = np.reshape(list(figures.values()), (-1, 2)).mean(axis=0)
    return figures | {"Mean": model, "Mean, by confidence": confidence}


def build_figures(data, runs, seed):
    options = [part for name, value in MOTIONSENSE.items() for part in (f"--{name}", value)]
    log, out = data / "motionsense/log.csv.xz", runs / "build"
    seconds, gigabytes = timed_demur(
        "build", log, *options, "--to", "c-int", "--seed", seed, "--out", out, "--force"
    )
    return {"Seconds": seconds, "Gigabytes": gigabytes}


def figures_of(part, data, runs, seed):
    if part in ("left-out", "build"):
        return (build_figures if part == "build" else left_out_figures)(data, runs, seed)
    name = part.removesuffix("-peers")
    return (model_figures if name == part else peer_figures)(name, data, runs, seed)


if __name__ == "__main__":
    names = ["motionsense", "mitbih", "mnist"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", default="0,1,2")
    parts = [*names, *(f"{name}-peers" for name in names), "left-out", "build"]
    parser.add_argument("--parts", default=",".join(parts))
    arguments = parser.parse_args()
    arguments.runs.mkdir(parents=True, exist_ok=True)
    seeds = [*map(int, arguments.seeds.split(","))]
    for part in arguments.parts.split(","):
        table = pd.DataFrame([figures_of(part, arguments.data, arguments.runs, s) for s in seeds])
        rows = [[name, *values.round(2)] for name, values in table.items()]
        print_table([part, *(f"Seed {seed}" for seed in seeds)], rows)
