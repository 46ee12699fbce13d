"""Seeded teachers that need no training."""

from dataclasses import replace

import numpy as np

import synthetic
from demur import BayesianClassifier
from demur_runtime.schema import Column, Schema
from demur_train.networks.parameters import flatten, parameters_of
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import Gaussian, StochasticGraph, with_dropout
from demur_train.teachers.teacher import Teacher


def teacher_of(*graphs, shape=None):
    layers = [node for node in graphs[0].nodes if node.macs]
    shape = shape or layers[0].weights.shape[:1]
    return Teacher(graphs, shape, Classification(len(layers[-1].bias)))


def variational(means, scales, shape=None):
    """`scales` is one number, or layers like the means."""
    flat = {layer.name: flatten(parameters_of([layer])) for layer in means if layer.macs}
    if np.isscalar(scales):
        flat = {name: np.full_like(each, scales) for name, each in flat.items()}
    else:
        flat = {layer.name: np.abs(flatten(parameters_of([layer]))) for layer in scales}
    posterior = tuple(Gaussian(*each) for each in flat.items())
    return teacher_of(StochasticGraph(tuple(means), posterior), shape=shape)


def dropout(layers, rates):
    """With a rate for what each layer reads."""
    by_value = {layer.sources[0]: rate for layer, rate in zip(layers, rates, strict=True)}
    return teacher_of(with_dropout(layers, layers[0].weights.shape[:1], by_value))


def ensemble(networks):
    return teacher_of(*map(StochasticGraph, networks))


def untrained(kind="vi", coding=None, hidden=(9, 6), classes=3, schema=None, seed=0):
    random = np.random.default_rng(seed)
    coding = coding or synthetic.encoding()
    networks = [
        tuple(synthetic.classifier(random, coding.width, hidden, classes)) for _ in range(3)
    ]
    scales = tuple(
        replace(layer, weights=np.abs(layer.weights) / 4, bias=np.abs(layer.bias) / 4)
        for layer in networks[1]
    )
    teacher = {
        "vi": variational(networks[0], scales),
        "dropout": dropout(networks[0], (0.0, *[0.3] * len(hidden))),
        "ensemble": ensemble(tuple(networks)),
    }[kind]
    columns = tuple(
        Column(f"column{index + 1}", tuple(f"kind{i}" for i in range(count)))
        for index, count in enumerate(coding.categories)
    )
    schema = schema or Schema(columns, tuple(f"class{i}" for i in range(classes)))
    return BayesianClassifier.from_teacher(schema, coding, teacher)
