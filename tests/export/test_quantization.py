"""The integer graph and its quantiser. The reference's arithmetic is held to TFLite Micro's."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.metrics import r2_score

import synthetic
from demur_export import quantization
from demur_export.job import UnsuitedError
from demur_export.quantization import Recipe, equalizing, expanding, quantize, quantized, smallest
from demur_export.quantization.pruning import with_zero_centers, without_idle_units
from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows, shifted_rows
from demur_export.tflite.integer import exact_trial
from demur_export.tflite.integer.writer import to_integer_tflite
from demur_runtime.graph import NEVER, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import decide
from demur_runtime.graph.forward import forward
from demur_runtime.manifest import Manifest
from random_graphs import CASES, random_graph

both_widths = pytest.mark.parametrize("bits", [8, 16])
needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")


def calibrated(graph, *recipe, rows=300, **named):
    return quantize(graph, ordinary_rows(graph.encoding, rows, seed=6), Recipe(*recipe, **named))


def assert_exact_in_micro(graph):
    from tflite_micro import runtime

    encoding = graph.encoding
    rows = [ordinary_rows(encoding, 40, seed=7), range_rows(encoding, 20), edge_rows(encoding, 1)]
    trial = exact_trial(graph, np.concatenate(rows))
    micro = runtime.Interpreter.from_bytes(to_integer_tflite(graph), arena_size=1 << 20)
    for row, inputs in enumerate(zip(*trial.inputs, strict=True)):
        for index, values in enumerate(inputs):
            micro.set_input(values[None], index)
        micro.invoke()
        for index, wanted in trial.outputs.items():
            np.testing.assert_array_equal(micro.get_output(index)[0], wanted[row])


def wide_guard(columns=4):
    encoding = synthetic.encoding((0,) * columns)
    reach = 100 / encoding.gain
    return replace(encoding, low=encoding.center - reach, high=encoding.center + reach)


@needs_micro
@pytest.mark.parametrize(("bits", "r2"), [(8, 0.9), (16, 0.995)])
@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_a_random_graph_stays_close_and_is_exact_in_tflite_micro(kind, seed, bits, r2):
    graph = random_graph(kind, seed)
    integer, rows = calibrated(graph, bits), ordinary_rows(graph.encoding, 200, seed=7)
    assert r2_score(graph.run(rows).uncertainty.ravel(), integer.run(rows).uncertainty.ravel()) > r2
    assert integer.saturated(rows).mean() < 0.03
    assert_exact_in_micro(integer)


@needs_micro
@both_widths
@pytest.mark.parametrize("classes", [2, 11])
def test_a_softmax_and_a_label_under_costs_are_exact_in_tflite_micro(bits, classes):
    costs = np.linspace(1, 3, classes)[::-1, None] * (1 - np.eye(classes))
    graph = replace(synthetic.paper_graph("mlp", classes=classes), costs=costs)
    assert_exact_in_micro(calibrated(graph, bits))


@both_widths
def test_the_label_is_the_cheapest_class_for_the_integer_probabilities(bits):
    graph = replace(synthetic.head_graph(classes=2), costs=np.array([[0, 0.3], [0.7, 0]]))
    integer, rows = calibrated(graph, bits), ordinary_rows(graph.encoding, 2000)
    probability = integer.run(rows).probability
    assert np.mean((probability[:, 1] > 0.3) & (probability[:, 1] < 0.5)) > 0.1
    np.testing.assert_array_equal(decide(integer, rows).label, probability[:, 1] > 0.3)


@needs_micro
@both_widths
def test_a_quantised_classifier_keeps_its_codes_under_a_float_head(bits):
    graph = random_graph("image", 1)
    classifier = calibrated(graph, 8)
    # As in an imported file, the last layer has one scale for all its weights.
    *earlier, last = classifier.nodes_for("logits")
    last = replace(last, weight_scales=np.array(last.weight_scales.max()))
    conv = next(node for node in earlier if isinstance(node, op.Conv))
    width, random = len(conv.bias) + graph.classes + 1, np.random.default_rng(0)
    head = (
        op.GlobalAveragePool("pooled", (conv.name,)),
        op.Margins("logit_margins", ("logits",)),
        synthetic.dense(random, "offsets", ["pooled", "logit_margins"], width, 1, False),
        *graph.nodes[-4:],
    )
    imported = Graph(classifier.encoding, (*earlier, last, *head))
    integer, rows = calibrated(imported, bits), ordinary_rows(imported.encoding, 100)
    np.testing.assert_array_equal(integer.codes(rows, "logits"), imported.codes(rows, "logits"))
    assert integer.quantizations["scores"].bits == bits
    assert r2_score(imported.run(rows).uncertainty, integer.run(rows).uncertainty) > 0.99
    assert_exact_in_micro(integer)


@pytest.mark.parametrize(
    ("graph", "r2"),
    [
        (synthetic.paper_graph("trees"), 0.99),
        (synthetic.members_graph(), 0.999),
        (random_graph("table", 0, members=3), 0.995),
    ],
    ids=["trees", "members", "members with branches"],
)
def test_trees_and_members_have_a_16_bit_form_that_can_be_saved(graph, r2, tmp_path):
    Manifest(synthetic.schema_for(graph), calibrated(graph, 16)).write(tmp_path)
    integer, rows = Manifest.read(tmp_path).graph, ordinary_rows(graph.encoding, 300, seed=7)
    got, wanted = decide(integer, rows).outputs(integer), graph.run(rows)
    assert np.abs(got.probability - wanted.probability).mean() < 0.003
    assert r2_score(wanted.uncertainty.ravel(), got.uncertainty.ravel()) > r2


@pytest.mark.parametrize(("kind", "seed"), CASES[::2])
def test_equalising_and_centring_change_no_float_answer(kind, seed):
    graph = random_graph(kind, seed)
    rows = ordinary_rows(graph.encoding, 50)
    changed = expanding.with_fused_relus(graph)
    values = forward(changed.nodes, {"inputs": graph.encoding.inputs(rows).astype(float)})
    changed = equalizing.with_centered_logits(changed, values)
    changed, scaled = equalizing.with_equal_units(changed, values, bits=16)
    assert scaled
    np.testing.assert_allclose(changed.run(rows)[:2], graph.run(rows)[:2], atol=1e-5)


@both_widths
@pytest.mark.parametrize("classes", [2, 5])
def test_across_the_guarded_range_a_row_is_answered_as_in_float_or_not_at_all(bits, classes):
    graph = replace(synthetic.head_graph(wide_guard(), classes=classes), threshold=NEVER)
    integer, encoding = calibrated(graph, bits, rows=2000), graph.encoding
    shifted = shifted_rows(encoding, ordinary_rows(encoding, 4000))
    rows = np.concatenate([shifted, range_rows(encoding, 2000)])
    got, wanted = integer.run(rows), graph.run(rows)
    assert not wanted.abstain.any()
    assert 0.2 < got.abstain.mean() < 0.8
    assert np.abs(got.probability - wanted.probability)[~got.abstain].max() < 0.05
    assert np.abs(got.probability - wanted.probability).max() > 0.2  # so the guard had work to do


def test_a_hidden_unit_that_saturates_makes_the_row_abstain_though_each_input_is_usual():
    # Calibration sees two columns that move together, and the first unit is their difference.
    graph = synthetic.head_graph(synthetic.encoding((0, 0), (False, False)), hidden=(2,), classes=2)
    first = op.Dense("hidden1", ("inputs",), np.array([[1.0, 1], [-1, 1]]), np.full(2, 0.1), True)
    graph = replace(graph, nodes=(first, *graph.nodes[1:]), threshold=NEVER)
    levels = np.linspace(-2, 2, 200)[:, None]
    together = np.float32(graph.encoding.center + levels / graph.encoding.gain)
    apart = np.float32(graph.encoding.center + np.array([[2, -2]]) / graph.encoding.gain)
    integer = quantize(graph, together, Recipe(8))
    assert not integer.run(together).abstain.any()
    assert not integer.encoding.columns_out_of_range(apart).any()
    assert integer.run(apart).abstain.all()


def test_rare_huge_values_get_bands_and_leave_the_usual_rows_their_precision():
    graph = synthetic.head_graph(wide_guard())
    center, usual = graph.encoding.center, ordinary_rows(graph.encoding, 1000)
    calibration = np.concatenate([usual, center + 15 * (usual[:40] - center)])
    rows = ordinary_rows(graph.encoding, 1000, seed=11)
    errors = [
        quantize(graph, calibration, Recipe(8, split=16, bands=bands)).run(rows).probability
        - graph.run(rows).probability
        for bands in (1, 3)
    ]
    assert np.mean(errors[1] ** 2) < np.mean(errors[0] ** 2) / 2


def test_integer_c_takes_the_model_of_a_tflite_file_and_8_bits_only_if_those_suffice(monkeypatch):
    job = synthetic.export_job(synthetic.head_graph())
    assert smallest(job) is quantized(job, 16)
    for name in ("TOLERANCE", "INT8_TOLERANCE"):
        monkeypatch.setattr(quantization, name, quantization.Tolerance(0.2, 0.1, 0.1))
    assert smallest(job) is quantized(job, 8)


def test_sure_answers_keep_their_small_uncertainty_in_int8():
    """The offset rises with the margin, so it wins if the logits saturate first."""
    encoding = synthetic.encoding((0,) * 4)
    sides = np.outer(np.eye(encoding.width)[0], [1, -1])
    nodes = (
        op.Dense("hidden1", ("inputs",), sides, np.zeros(2), relu=True),
        op.Dense("logits", ("hidden1",), np.array([[3.0, -3], [-3, 3]]), np.zeros(2), relu=False),
        op.Margins("logit_margins", ("logits",)),
        op.Dense("offsets", ("hidden1",), np.full((2, 1), 3.3), np.full(1, -1.0), relu=False),
        *synthetic.head_graph(classes=2).nodes[-4:],
    )
    graph = synthetic.with_rate(Graph(encoding, nodes))
    assert quantized(synthetic.export_job(graph), 8).reached.uncertainty_r2 > 0.99


def test_a_model_that_changes_a_clear_label_on_unusual_rows_is_refused(monkeypatch):
    def unwatched(graph, rows, recipe):
        integer = quantize(graph, rows, recipe)
        encoding = replace(integer.encoding, low=graph.encoding.low, high=graph.encoding.high)
        return replace(integer, encoding=encoding, nodes=integer.nodes_for(*outputs))

    outputs = ("probability", "uncertainty", "abstention_score")
    monkeypatch.setattr(quantization, "quantize", unwatched)
    with pytest.raises(UnsuitedError, match="changes a clear label"):
        quantized(synthetic.export_job(synthetic.head_graph(wide_guard())), 16)


@needs_micro
def test_second_weights_take_up_most_of_what_the_first_round_away():
    graph = synthetic.head_graph()
    rows = ordinary_rows(graph.encoding, 500, seed=7)
    plain, fine = (calibrated(graph, 16, fine_weights=each) for each in (False, True))
    errors = [np.std(x.run(rows).probability - graph.run(rows).probability) for x in (plain, fine)]
    assert errors[1] < errors[0] / 2
    assert_exact_in_micro(fine)


def test_pruning_removes_dead_and_copied_units_and_keeps_one_that_wakes_on_shifted_rows():
    graph = synthetic.head_graph(wide_guard(), hidden=(8,))
    first = graph.nodes[0]
    weights, bias = first.weights.copy(), first.bias.copy()
    weights[:, :3], bias[:3] = 0, -1
    weights[:, 1], bias[1] = 2 * weights[:, 7], 2 * bias[7]
    weights[0, 2], bias[2] = 1, -3.5  # five standard deviations out
    graph = equalizing.with_nodes(graph, replace(first, weights=weights, bias=bias))
    rows = ordinary_rows(graph.encoding, 2000)
    assert not graph.values(rows, "hidden1")[0][:, 2].any()
    pruned = without_idle_units(graph, rows)
    assert pruned.shapes["hidden1"] == (6,)
    shifted = shifted_rows(graph.encoding, rows, seed=3)
    got, wanted = pruned.run(shifted), graph.run(shifted)
    np.testing.assert_allclose(got.probability, wanted.probability, atol=0.001)
    assert r2_score(wanted.uncertainty.ravel(), got.uncertainty.ravel()) > 0.995


def test_a_column_that_is_mostly_zero_is_centred_there_with_the_same_answers():
    plain = synthetic.encoding((0, 0, 0), (False,) * 3)
    graph = synthetic.head_graph(
        replace(plain, center=1 / plain.gain, low=-9 / plain.gain, high=9 / plain.gain)
    )
    rows = ordinary_rows(graph.encoding, 100)
    rows[:70, 1] = 0
    changed = with_zero_centers(graph, rows)
    assert (changed.encoding.center == 0).tolist() == [False, True, False]
    np.testing.assert_allclose(changed.run(rows)[:2], graph.run(rows)[:2], atol=1e-6)


def test_int8_leaves_room_for_held_out_rows_that_have_drifted(monkeypatch):
    monkeypatch.setattr(quantization, "INT8_TOLERANCE", quantization.Tolerance(0.2, 0.1, 0.1))
    job = synthetic.export_job(synthetic.head_graph(wide_guard()))
    job = replace(job, held_out=job.held_out + np.float32([3, 0, 0, 0]) / job.graph.encoding.gain)
    assert (
        quantize(job.graph, job.training, Recipe(8))
        .encoding.columns_out_of_range(job.held_out)
        .mean()
        > 0.1
    )
    assert quantized(job, 8).saturated_rate < 0.01
