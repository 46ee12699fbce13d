"""Graphs of random shapes in each fixed-point format. The float ones have their own file."""

import numpy as np
import pytest

import synthetic
from demur.exporting import export_folder
from demur.formats import FORMATS
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_fpga.settings import FpgaSettings
from demur_runtime.backends import BACKENDS
from demur_runtime.manifest import Manifest
from demur_train.progress import silent


def small_graph(seed):
    random = np.random.default_rng(seed)
    columns = random.integers(1, 6)
    categories = random.integers(2, 5, columns) * (random.random(columns) < 0.4)
    categories[0] = 0
    coding = synthetic.encoding(categories, random.random(columns) < 0.3, seed)
    hidden, head = (tuple(random.integers(3, 9, random.integers(1, 3))) for _ in range(2))
    return synthetic.head_graph(coding, hidden, int(random.integers(2, 5)), head, seed)


def assert_follows_the_float_graph(seed, name, folder):
    graph = small_graph(seed)
    job = synthetic.export_job(graph, settings=FpgaSettings())
    assert export_folder(job, [name], folder, silent)[name]["rows"] > 0
    if name in BACKENDS:
        backend = BACKENDS[name](folder, Manifest.read(folder))
    else:
        backend = FORMATS[name].load_module().load(folder / FORMATS[name].path)
    rows = ordinary_rows(graph.encoding, 300, seed=99)
    got, exact = backend(rows), graph.run(rows)
    assert np.mean(got.probability.argmax(axis=1) == exact.probability.argmax(axis=1)) > 0.97
    assert np.abs(got.uncertainty - exact.uncertainty).mean() < 0.01
    edges = edge_rows(graph.encoding)
    assert backend(edges).abstain[graph.encoding.declines(edges)].all()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "name", ["tflite-int8", "tflite-int16", pytest.param("c-int", marks=synthetic.needs("cc"))]
)
def test_a_random_graph_agrees_in_each_integer_format(tmp_path, name, seed):
    assert_follows_the_float_graph(seed, name, tmp_path)


@synthetic.needs("c++", "iverilog")
@pytest.mark.parametrize(("name", "seed"), [("hls4ml", 3), ("verilog", 4)])
def test_a_random_graph_agrees_in_each_fpga_format(tmp_path, name, seed):
    assert_follows_the_float_graph(seed, name, tmp_path)
