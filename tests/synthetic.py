"""Seeded graphs and tables for tests."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from demur_export.job import ExportJob
from demur_export.reference_rows import ordinary_rows
from demur_export.settings import ExportSettings
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Column, Schema
from demur_train.abstention import Evidence, rule_for
from demur_train.inputs.augmentation import synthetic_rows
from demur_train.quantization_aware.tuning import tune
from demur_train.settings import AbstentionSettings


def encoding(categories=(0, 3, 0, 0, 5, 0), optional=None, seed=0):
    random = np.random.default_rng(seed)
    counts = np.array(categories)
    numeric = counts == 0
    scale = 10.0 ** random.uniform(-2, 3, len(counts))
    center = random.normal(size=len(counts)) * scale * 3
    return Encoding(
        low=np.where(numeric, center - 8 * scale, 0).astype(np.float32),
        high=np.where(numeric, center + 8 * scale, counts - 1).astype(np.float32),
        center=np.where(numeric, center, 0).astype(np.float32),
        gain=np.where(numeric, 1 / scale, 1).astype(np.float32),
        optional=np.arange(len(counts)) % 3 == 1 if optional is None else np.array(optional),
        categories=counts,
    )


def dense(random, name, sources, inputs, outputs, relu, members=()):
    weights = random.normal(size=(*members, inputs, outputs)) * (1.5 / inputs) ** 0.5
    bias = random.normal(size=(*members, outputs)) * 0.2
    return op.Dense(
        name,
        tuple(sources),
        weights.astype(np.float32),
        bias.astype(np.float32),
        relu,
        members=sum(members),
    )


def classifier(random, width, hidden, classes, members=()):
    names = ["inputs", *(f"hidden{i + 1}" for i in range(len(hidden))), "logits"]
    sizes = [width, *hidden, classes]
    return [
        dense(random, names[i + 1], [names[i]], sizes[i], sizes[i + 1], i < len(hidden), members)
        for i in range(len(sizes) - 1)
    ]


def with_rate(graph, rows=None, rate=0.2):
    rows = ordinary_rows(graph.encoding, 300, seed=5) if rows is None else rows
    (score,) = graph.values(rows, "abstention_score")
    return replace(graph, threshold=float(np.float32(np.quantile(score, 1 - rate))))


def with_rule(graph, rows=None, labels=None, teacher=None, **settings):
    """The graph under an abstention rule, and that rule. Labels follow the graph's probability."""
    rows = ordinary_rows(graph.encoding, 3000, seed=5) if rows is None else rows
    if labels is None:
        chances = np.cumsum(graph.run(rows).probability, axis=1)[:, :-1]
        labels = (np.random.default_rng(0).random((len(rows), 1)) > chances).sum(axis=1)
    evidence = Evidence(
        AbstentionSettings(**settings),
        tuple(range(graph.classes)),
        lambda: teacher,
        rows,
        rows[::2],
        labels[::2],
        rows[1::2],
        labels[1::2],
    )
    rule = rule_for(evidence)
    return rule.compile(graph), rule


def head_graph(coding=None, hidden=(12, 7), classes=3, head=(6, 5), seed=0):
    random = np.random.default_rng(seed)
    coding = coding or encoding(seed=seed)
    nodes = classifier(random, coding.width, hidden, classes)
    sources = ["inputs", *(node.name for node in nodes[:-1]), "logit_margins"]
    width = coding.width + sum(hidden) + classes + 1
    nodes.append(op.Margins("logit_margins", ("logits",)))
    for index, size in enumerate(head):
        nodes.append(dense(random, f"head{index + 1}", sources, width, size, True))
        sources, width = [nodes[-1].name], size
    nodes += [
        dense(random, "offsets", sources, width, 1 if classes == 2 else classes, False),
        op.Anchor("scores", ("offsets", "logit_margins"), 0.75),
        op.Largest("abstention_score", ("scores",)),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("scores",)),
    ]
    return with_rate(Graph(coding, tuple(nodes)))


def members_graph(coding=None, hidden=(12, 7), classes=3, members=4, seed=0):
    random = np.random.default_rng(seed)
    coding = coding or encoding(seed=seed)
    nodes = [
        *classifier(random, coding.width, hidden, classes, (members,)),
        op.Softmax("member_probability", ("logits",)),
        op.Mean("probability", ("member_probability",)),
        op.Spread("uncertainty", ("member_probability",)),
        op.Largest("abstention_score", ("uncertainty",)),
    ]
    return with_rate(Graph(coding, tuple(nodes)))


def random_trees(random, sources, inputs, outputs, count, depth, leaf_width=1):
    """Ragged trees whose thresholds lie between -1 and 1."""
    left, roots = [], []
    for _ in range(count):
        roots.append(len(left))
        level = [len(left)]
        left.append(len(left))
        for _ in range(depth):
            parents, level = [node for node in level if random.random() < 0.85], []
            for parent in parents:
                left[parent] = len(left)
                level += [len(left), len(left) + 1]
                left += level[-2:]
    nodes = len(left)
    return op.Trees(
        "scores",
        tuple(sources),
        np.array(roots),
        np.arange(count) % (outputs - leaf_width + 1),
        random.integers(inputs, size=nodes),
        random.uniform(-1, 1, nodes).astype(np.float32),
        np.array(left),
        (random.normal(size=(nodes, leaf_width)) * 0.1).astype(np.float32),
        np.full(outputs, 0.2, np.float32),
    )


def paper_graph(student="trees", coding=None, hidden=(12, 7), classes=3, seed=0, **trees):
    """A student on inputs and probabilities: `trees` or `mlp`."""
    random = np.random.default_rng(seed)
    coding = coding or encoding(seed=seed)
    nodes = classifier(random, coding.width, hidden, classes)
    nodes.append(op.Softmax("probability", ("logits",)))
    sources, width = ("inputs", "probability"), coding.width + classes
    if student == "trees":
        shape = {"count": 6, "depth": 4} | trees
        nodes.append(random_trees(random, sources, width, classes, **shape))
    else:
        nodes.append(dense(random, "student1", sources, width, 9, True))
        last = dense(random, "scores", ["student1"], 9, classes, False)
        nodes.append(replace(last, weights=last.weights / 8, bias=last.bias / 8 + 0.2))
    nodes += [op.Largest("abstention_score", ("scores",)), op.HalfClamp("uncertainty", ("scores",))]
    return with_rate(Graph(coding, tuple(nodes)))


def schema_for(graph):
    columns = [
        Column(f"column{index + 1}", tuple(f"kind{i}" for i in range(count)))
        for index, count in enumerate(graph.encoding.categories)
    ]
    return Schema(tuple(columns), tuple(f"class{i}" for i in range(graph.classes)))


def export_job(graph, schema=None, settings=None):
    held_out = ordinary_rows(graph.encoding, 300, seed=5)
    training = ordinary_rows(graph.encoding, 1000, seed=6)
    return ExportJob(
        schema or schema_for(graph),
        graph,
        training=training,
        held_out=held_out,
        with_threshold=lambda changed: with_rate(changed, held_out),
        settings=settings or ExportSettings(),
        synthetic=partial(synthetic_rows, training, graph.encoding),
        held_out_labels=None,
        teacher=lambda features, *_: graph.run(features)[:2],
        tune=tune,
    )


def machines(rows=1500, seed=0):
    """Readings of machines whose state follows from them, but for some noise."""
    random = np.random.default_rng(seed)
    heat, speed = random.normal(60, 12, rows), random.normal(3000, 500, rows)
    maker = random.choice(["Acme", "Borg & Söhne", "Cog"], rows)
    strain = (heat - 60) / 12 + ((speed - 3000) / 500) ** 2 - 1 + (maker == "Cog")
    strain += random.normal(0, 0.3, rows)
    return pd.DataFrame(
        {
            "heat": heat.round(2),
            "speed": speed.round(),
            "maker": maker,
            "oil": np.where(random.random(rows) < 0.1, np.nan, random.random(rows).round(4)),
            "state": np.array(["fine", "worn", "failing"])[np.digitize(strain, [-0.3, 1.2])],
        }
    )


def random_graph(seed):
    """A head or members graph of any small shape."""
    random = np.random.default_rng(seed)
    columns = random.integers(1, 40)
    categories = random.integers(1, 9, columns) * (random.random(columns) < seed % 3 / 2)
    coding = encoding(categories, random.random(columns) < seed % 2 * 0.4, seed)
    hidden = tuple(random.integers(1, 110, random.integers(1, 4)))
    classes = int(random.choice([2, 3, 11]))
    if seed % 4 == 3:
        return members_graph(coding, hidden, classes, int(random.integers(1, 6)), seed)
    return head_graph(coding, hidden, classes, tuple(random.integers(1, 30, 2)), seed)


def needs(*programs):
    absent = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def damaged(content, seed):
    """With one to three bytes changed, or for one seed in eight cut short."""
    random, changed = np.random.default_rng(seed), bytearray(content)
    for place in random.integers(len(content), size=1 + seed % 3):
        changed[place] = random.choice([0, 255, changed[place] ^ 1 << random.integers(8)])
    return bytes(changed if seed % 8 else content[:place])
