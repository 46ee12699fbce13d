"""`c-int` against the integer graph, which the TFLite tests hold to TFLite Micro."""

import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import random_graphs
import synthetic
from demur_export.c import folder as folders
from demur_export.c import integer, write_float_folder
from demur_export.c.folder import HostBuild
from demur_export.c.integer import program
from demur_export.c.integer.folding import without_constant_channels
from demur_export.c.integer.rescaling import Sums
from demur_export.devices import OnDevice
from demur_export.quantization import Recipe, quantize, smallest
from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows
from demur_runtime import DemurError
from demur_runtime.c.generator import generate
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import decide
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations.base import Selection
from demur_runtime.graph.quantization import Multiplier, Quantization

pytestmark = synthetic.needs("cc")

SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Wextra -Werror -pedantic"


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setattr(folders, "FLAGS", ("-std=c99", "-O0"))


def rounded(graph, bits):
    return quantize(graph, ordinary_rows(graph.encoding, 100, seed=6), Recipe(bits))


def mobile_network(seed):
    """The layers that have kernels of their own, in odd sizes, with some channels switched off."""
    random = np.random.default_rng(seed)
    encoding = random_graphs.shaped_encoding(random, tuple(random.integers(11, 15, 2).tolist()), 0)
    net, x = random_graphs.Network(encoding, random), "inputs"

    def conv(x, size, outputs, stride=1, depthwise=False, relu=True):
        channels, strides = net.shape(x)[-1], (stride, stride)
        padding = op.same_padding(net.shape(x), (size, size), strides)
        geometry = {"stride": strides, "padding": padding, "groups": channels if depthwise else 1}
        shape = (size, size, 1 if depthwise else channels, outputs)
        return net.layer(op.Conv, (x,), shape, relu, **geometry)

    x = conv(x, 3, 20)
    net.nodes[-1].weights[..., 3:12] = 0
    net.nodes[-1].bias[3:10] = -1
    net.values = random_graphs.forward(net.nodes[-1:], net.values)
    x = conv(conv(x, 3, 20, depthwise=True), 1, 16)
    x = net.add(op.Add, (x, conv(x, 3, 16, relu=False)), True)
    x = conv(conv(x, 3, 16, 2, depthwise=True, relu=False), 3, 37, stride=1 + seed % 2)
    x = net.add(op.GlobalAveragePool, (x,))
    net.dense(x, outputs=3, relu=False, name="logits", spread=2.0)
    ending = random_graphs._head_ending(net, [x], 3)
    return synthetic.with_rate(Graph(encoding, (*net.nodes, *ending)))


def wide_table(categories):
    """Most inputs are one-hot or not centred, so that their zeros are skipped."""
    coding = synthetic.encoding([0] * 71 + categories, [False] * (71 + len(categories)))
    low = np.minimum(coding.low, 0)
    coding = replace(coding, center=0 * coding.center, low=low, high=np.abs(coding.high))
    return synthetic.head_graph(coding, hidden=(13, 7))


def lone_layers(seed, bits):
    """Layers of any geometry side by side. Each of their codes is a logit, so none can hide."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    channels = pick(1, 3, 4, 6, 16, 20, 36)
    shape = pick(1, 3, 4, 7), pick(3, 5, 8), channels
    given, result = (Quantization(1, pick(-128, -128, 0, 37) * (bits == 8), bits) for _ in "xy")
    ones = np.ones(channels, np.float32)
    ends = (ones * np.float32(given.values(end)) for end in (given.lowest, given.highest))
    coding = Encoding(*ends, 0 * ones, ones, ones < 0, np.zeros(channels, int))
    nodes = [op.Quantize("input_codes", ("inputs",), quantization=given)]
    for index in range(7):
        groups = channels if index < 2 else pick(1, 1, *[2] * (channels % 2 == 0), channels)
        size = (3, 3) if index < 2 else (pick(1, 2, 3, 5), pick(1, 2, 3, 5))
        stride = pick(1, 1, 2), pick(1, 1, 2, 3)
        dilation = (1, 1) if index < 4 else (pick(1, 2), pick(1, 2))
        padding = op.same_padding(shape, size, stride, dilation)
        if size[0] * dilation[0] <= shape[0] and size[1] * dilation[1] <= shape[1]:
            padding = pick(padding, op.NO_PADDING, ((2, 0), (0, 1)))
        outputs = groups * (1 if index < 2 else pick(1, 2, 3) if groups > 2 else pick(1, 2, 7))
        least = pick(-127, -127, -127, -128)
        weights = random.integers(least, 128, (*size, channels // groups, outputs))
        spread = np.sqrt(weights[..., 0].size) * 73  # of a sum, in spreads of the inputs
        scales = np.float32(2 ** random.uniform(*pick((-2, 0), (-2, 0), (-8, 5)), outputs) / spread)
        bias = np.round(random.normal(size=outputs) * spread * given.highest / 4)
        arrays = weights * scales.astype(float), bias * scales.astype(float), pick(False, True)
        geometry = stride, dilation, padding, groups
        integer_ = {"weight_scales": scales, "quantization": result}
        conv = op.Conv(f"conv{index}", ("input_codes",), *arrays, *geometry, **integer_)
        count = conv.apply(np.zeros((1, *shape))).size
        nodes += [conv, op.Reshape(f"flat{index}", (conv.name,), (count,), quantization=result)]
    flat = tuple(node.name for node in nodes[2::2])
    nodes += [
        op.Concatenate("logits", flat, quantization=result),
        op.Concatenate("scores", ("logits",), quantization=result),
        op.Largest("abstention_score", ("scores",), quantization=result),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("scores",)),
    ]
    graph = Graph(replace(coding, spatial_shape=shape[:2]), tuple(nodes))
    rows = random.uniform(coding.low[0], coding.high[0], (4, graph.encoding.size))
    rows[0] = np.where(rows[0] > np.median(rows[0]), coding.high[0], coding.low[0])
    return graph, np.float32(rows)


GRAPHS = {
    "table": lambda: rounded(random_graphs.random_graph("table", 1), 8),
    "window": lambda: rounded(random_graphs.random_graph("window", 1), 16),
    "image": lambda: rounded(random_graphs.random_graph("image", 0), 8),
    "mobile8": lambda: rounded(mobile_network(0), 8),
    "mobile16": lambda: rounded(mobile_network(1), 16),
    "sparse8": lambda: rounded(wide_table([]), 8),
    "sparse16": lambda: rounded(wide_table([9, 4]), 16),
}


@cache
def graph_and_rows(name):
    graph = GRAPHS[name]()
    rows = ordinary_rows(graph.encoding, 12)
    rows[6:][np.random.default_rng(0).random(rows[6:].shape) < 0.7] = 0
    return graph, np.concatenate(
        [rows, range_rows(graph.encoding, 6), edge_rows(graph.encoding, 1)]
    )


def written(graph, path):
    return integer.write_integer_folder(graph, synthetic.schema_for(graph), "m", path)


@pytest.mark.parametrize("name", GRAPHS)
def test_plain_c_gives_the_codes_of_the_reference_under_the_sanitizers(tmp_path, monkeypatch, name):
    monkeypatch.setenv("CC", f"cc {SANITIZED}")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    graph, rows = graph_and_rows(name)
    words, expected = HostBuild(written(graph, tmp_path)).answers(rows), decide(graph, rows)
    logits, one = graph.quantizations["logits"], program.output_scale(graph.quantizations["logits"])
    found = words[:, : graph.classes] / one[1]
    np.testing.assert_allclose(found, logits.values(expected.logits), rtol=1e-4)
    np.testing.assert_array_equal(words, integer.reference_answers(graph, rows))
    assert 0 < expected.abstain.sum() < len(rows)


@synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")
@pytest.mark.parametrize(
    ("name", "device"), [*((name, "cortex-m4") for name in GRAPHS), ("mobile8", "cortex-m0")]
)
def test_the_kernels_of_a_chip_give_the_codes_of_the_reference(tmp_path, name, device):
    graph, rows = graph_and_rows(name)
    built = OnDevice(
        written(graph, tmp_path), graph, device, "-O1", "-Wall", "-Werror", direct=True
    )
    rows = rows[~graph.encoding.declines(rows)]
    np.testing.assert_array_equal(built.run(rows).answers, integer.reference_answers(graph, rows))


@synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")
@pytest.mark.parametrize(("seed", "bits"), [(0, 8), (1, 16), (2, 8)])
def test_convolutions_of_any_geometry_give_every_code_of_the_reference(tmp_path, seed, bits):
    graph, rows = lone_layers(seed, bits)
    built = OnDevice(written(graph, tmp_path), graph, "cortex-m0" if seed == 2 else "cortex-m4")
    np.testing.assert_array_equal(built.run(rows).answers, integer.reference_answers(graph, rows))


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("relu", [False, True])
def test_one_product_and_one_shift_round_as_tflite_does_at_every_tie(bits, relu):
    random, result = np.random.default_rng(0), Quantization(1, -3 * (bits == 8), bits)
    multiplier = Multiplier.of([0.25, 2.0**-9, *2.0 ** random.uniform(-12, -3, 30)])
    left, significand, offset, shift, nudge = Sums(
        multiplier, np.full(32, 2**20), result, relu
    ).rescaling()
    sums = np.arange(-20_000, 20_000)[:, None]
    found = (((sums << left) * significand >> 32) + offset - nudge * (sums < 0)) >> shift
    expected = (multiplier.times if bits == 8 else multiplier.times_wide)(sums) + result.zero_point
    np.testing.assert_array_equal(result.saturate(found, relu), result.saturate(expected, relu))


@pytest.mark.parametrize("bits", [8, 16])
def test_layers_that_no_quick_kernel_holds_are_exact_too(tmp_path, monkeypatch, bits):
    monkeypatch.setattr(Sums, "rescaling", lambda *_: None)
    graph, rows = graph_and_rows(f"mobile{bits}")
    words = HostBuild(written(graph, tmp_path)).answers(rows)
    np.testing.assert_array_equal(words, integer.reference_answers(graph, rows))


def test_constant_channels_go_and_no_code_changes():
    graph, rows = graph_and_rows("mobile8")
    narrow = without_constant_channels(graph)
    assert narrow.macs.classifier < graph.macs.classifier
    np.testing.assert_equal(decide(narrow, rows), decide(graph, rows))


@pytest.mark.parametrize(
    "graph",
    [
        synthetic.paper_graph("trees"),
        synthetic.members_graph(members=2),
        synthetic.with_rule(synthetic.head_graph(), max_error=0.4, mistake_costs=["1=3"])[0],
    ],
    ids=["trees", "members", "error rule with costs"],
)
def test_the_export_gives_the_integer_graphs_answers_and_runs_no_stored_code(tmp_path, graph):
    job = synthetic.export_job(graph)
    assert integer.export(job, tmp_path).largest_error == 0
    for source in tmp_path.rglob("*.[ch]"):
        source.write_text("#error changed")
    rows = np.concatenate([ordinary_rows(graph.encoding, 200, seed=9), edge_rows(graph.encoding)])
    np.testing.assert_equal(integer.load(tmp_path)(rows), smallest(job).graph.run(rows))


@pytest.mark.parametrize(
    ("categories", "expected"), [((0, 3, 0), b"-1 -1 1 2 0 "), ((0, 0, 0), b"-1 1 -1 2 0 ")]
)
def test_any_code_is_safe_and_a_wild_one_names_its_column(tmp_path, categories, expected):
    coding = synthetic.encoding(categories, np.array(categories) > 0)
    written(rounded(synthetic.head_graph(coding, hidden=(4,), head=(3,)), 16), tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { m_answer a; const int32_t rows[][3] ='
        "{{0, 2, 0}, {0, M_MISSING, 0}, {0, 3, 0}, {0, 0, INT32_MAX}, {M_MISSING, -1, 0}};"
        'for (int i = 0; i < 5; i++) { m_predict(rows[i], &a); printf("%d ", a.stray_column); } }'
    )
    command = f"cc {SANITIZED} main.c m.c && ASAN_OPTIONS=detect_leaks=0 ./a.out"
    assert subprocess.check_output(command, shell=True, cwd=tmp_path) == expected


@synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")
def test_the_entry_for_integer_inputs_guards_them(tmp_path):
    graph, _ = graph_and_rows("mobile16")
    graph = replace(graph, encoding=replace(graph.encoding, high=graph.encoding.center))
    built = OnDevice(written(graph, tmp_path), graph, "cortex-m4", "-O1")
    inputs = np.zeros((3, graph.encoding.size), "<i2")
    inputs[1, 0] = inputs[2, -1] = 1
    outside = built.firmware.run(inputs, 2 * graph.classes + 3).answers[:, -1]
    assert outside.tolist() == [-1, 0, graph.encoding.columns - 1]


@pytest.mark.parametrize("change", [{"reach": 2.0}, {"most_pinned": (5,)}], ids=str)
def test_both_folders_clip_beyond_the_guard_and_find_a_frozen_channel(tmp_path, change):
    random = np.random.default_rng(0)
    plain = synthetic.encoding((0,), (False,))
    narrow = {"low": plain.center - 2 / plain.gain, "high": plain.center + 2 / plain.gain}
    net = random_graphs.Network(replace(plain, spatial_shape=(12,)), random)
    x = net.add(op.Reshape, ("inputs",), (12,))
    net.dense(x, outputs=3, relu=False, name="logits")
    ending = random_graphs._head_ending(net, [x], 3)
    graph = Graph(replace(plain, spatial_shape=(12,)), (*net.nodes, *ending))
    rows = ordinary_rows(graph.encoding, 40)
    rows[:5, 3:9], rows[5:9, 0] = rows[:5].max(axis=1, keepdims=True), plain.high
    coded = rounded(graph, 8)
    scaled = {"gain": coded.encoding.gain}
    coded = replace(coded, encoding=replace(graph.encoding, **narrow, **scaled, **change))
    graph = replace(graph, encoding=replace(graph.encoding, **narrow, **change))
    words = HostBuild(written(coded, tmp_path / "int")).answers(rows)
    np.testing.assert_array_equal(words, integer.reference_answers(coded, rows))
    floats = write_float_folder(graph, synthetic.schema_for(graph), "m", tmp_path / "float")
    outside = HostBuild(floats).answers(rows)[:, -1]
    np.testing.assert_array_equal(outside == 0, graph.encoding.columns_out_of_range(rows)[:, 0])


def test_an_unknown_operation_is_refused_by_name(tmp_path):
    class Greatest(Selection):
        def apply(self, *values):
            return values[0].max(axis=-1, keepdims=True)

    def changed(graph):
        (old,) = (node for node in graph.nodes if node.name == "abstention_score")
        new = Greatest("abstention_score", old.sources, quantization=old.quantization)
        return replace(graph, nodes=tuple(new if node is old else node for node in graph.nodes))

    graph = synthetic.head_graph(hidden=(4,), head=(3,))
    with pytest.raises(DemurError, match="c-int has no Greatest"):
        written(changed(rounded(graph, 16)), tmp_path)
    with pytest.raises(DemurError, match="float C has no Greatest"):
        generate(changed(graph))


def test_c_that_computes_something_else_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "threshold_code", lambda _: -40_000)
    with pytest.raises(DemurError, match="leave c-int out"):
        integer.export(synthetic.export_job(synthetic.head_graph(hidden=(4,), head=(3,))), tmp_path)


def test_without_a_compiler_the_folder_is_written_and_marked_unchecked(tmp_path, no_compiler):
    check = integer.export(
        synthetic.export_job(synthetic.head_graph(hidden=(4,), head=(3,))), tmp_path
    )
    assert "no C compiler" in check.not_run
    assert (tmp_path / "demur_model_int.c").exists()
