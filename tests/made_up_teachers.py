"""Seeded teachers that need no training."""

from dataclasses import replace

import numpy as np

import made_up
from demur import BayesianClassifier
from demur_runtime.schema import Column, Schema
from demur_train.teachers.teacher import DropoutTeacher, EnsembleTeacher, VariationalTeacher


def untrained(kind="vi", coding=None, hidden=(9, 6), classes=3, schema=None, seed=0):
    random = np.random.default_rng(seed)
    coding = coding or made_up.encoding()
    networks = [tuple(made_up.classifier(random, coding.width, hidden, classes)) for _ in range(3)]
    scales = tuple(
        replace(layer, weights=np.abs(layer.weights) / 4, bias=np.abs(layer.bias) / 4)
        for layer in networks[1]
    )
    teacher = {
        "vi": VariationalTeacher(networks[0], scales),
        "dropout": DropoutTeacher(networks[0], (0.0, *[0.3] * len(hidden))),
        "ensemble": EnsembleTeacher(tuple(networks)),
    }[kind]
    columns = tuple(
        Column(f"column{index + 1}", tuple(f"kind{i}" for i in range(count)))
        for index, count in enumerate(coding.categories)
    )
    schema = schema or Schema(columns, tuple(f"class{i}" for i in range(classes)))
    return BayesianClassifier.from_teacher(schema, coding, teacher)
