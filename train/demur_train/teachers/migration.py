"""Reads the teachers of format 1, which were chains of dense layers for classification."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from demur_runtime.migration import Migration
from demur_train.networks.parameters import flatten, parameters_of
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import Gaussian, StochasticGraph, with_dropout
from demur_train.teachers.sequential import Sequential, with_decoding
from demur_train.teachers.teacher import Teacher


def _teacher(layers: Any, *graphs: StochasticGraph) -> Teacher:
    return Teacher(graphs, layers[0].weights.shape[:1], Classification(len(layers[-1].bias)))


def _variational(content: dict[str, Any]) -> Teacher:
    factors = (Gaussian(each.name, flatten(parameters_of([each]))) for each in content["scales"])
    posterior = tuple(factor for factor in factors if factor.scales.any())
    return _teacher(content["means"], StochasticGraph(content["means"], posterior))


def _dropout(content: dict[str, Any]) -> Teacher:
    layers = content["network"]
    rates = dict(zip((layer.sources[0] for layer in layers), content["rates"], strict=True))
    return _teacher(layers, with_dropout(layers, layers[0].weights.shape[:1], rates))


def _ensemble(content: dict[str, Any]) -> Teacher:
    return _teacher(content["networks"][0], *map(StochasticGraph, content["networks"]))


def _imported(content: dict[str, Any]) -> Teacher:
    decoding, graphs = content["decoding"], []
    for steps in content["chains"]:
        network = Sequential(len(decoding["offset"]))
        for step in steps:
            step(network)
        graphs.append(with_decoding(network.graph(), **decoding).folded())
    return Teacher(tuple(graphs), decoding["columns"].shape, Classification(network.width))


def _step(method: str) -> Callable[[dict[str, Any]], methodcaller]:
    """A step of an imported chain had the fields that this method of `Sequential` takes."""
    return lambda content: methodcaller(method, **content)


FORMAT_1: dict[str, Migration] = {
    "VariationalTeacher": _variational,
    "DropoutTeacher": _dropout,
    "EnsembleTeacher": _ensemble,
    "ImportedTeacher": _imported,
    "Decoding": dict,
    "Linear": _step("dense"),
    "Rescale": _step("affine"),
    "Drop": _step("dropout"),
    "Relu": _step("relu"),
}
