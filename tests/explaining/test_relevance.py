import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

import demur
import synthetic
from demur import BayesianClassifier, DemurError
from demur.explaining.overview import relevance_by_value
from demur_export.reference_rows import edge_rows, ordinary_rows
from synthetic_teachers import dropout, untrained, variational

CODING = synthetic.encoding()
ROWS = ordinary_rows(CODING, 600, seed=3)


def member_layers(teacher, count, seed=0):
    members = (teacher.teacher_.member(index, seed) for index in range(count))
    return [[(x.weights.astype(float), x.bias.astype(float)) for x in each] for each in members]


def forwards(layers, inputs):
    values = [inputs.astype(float)]
    for weights, bias in layers:
        values.append(np.maximum(values[-1] @ weights + bias, 0))
    values[-1] = values[-2] @ layers[-1][0] + layers[-1][1]
    return values


def literal(layers, inputs, sent, rules, epsilon, gamma):
    """One neuron at a time. Gives the inputs' relevance, and what was absorbed on the way."""
    values, relevance, absorbed = forwards(layers, inputs), sent, 0.0
    for (weights, bias), below, rule in reversed(list(zip(layers, values, rules, strict=False))):
        lower = np.zeros(len(below))
        for k in np.flatnonzero(relevance):
            parts = [*(below[j] * weights[j, k] for j in range(len(below))), bias[k]]
            sign = np.sign(sum(parts))
            if rule == "gamma":
                parts = [part + gamma * part * (np.sign(part) == sign) for part in parts]
            extra = sign * epsilon if rule == "epsilon" else 0
            for j in range(len(below)):
                lower[j] += parts[j] / (extra + sum(parts)) * relevance[k]
            absorbed += (extra + parts[-1]) / (extra + sum(parts)) * relevance[k]
        relevance = lower
    return relevance, absorbed


def by_column(parts):
    """The inputs of `synthetic.encoding()`: four numbers, two flags, then three and five slots."""
    places = [[0], [4, 6, 7, 8], [1], [2], [5, 9, 10, 11, 12, 13], [3]]
    return np.array([parts[each].sum() for each in places])


@pytest.mark.parametrize(
    ("kind", "start", "given", "rules"),
    [
        ("vi", "probability", (), ("epsilon", "epsilon", "0")),
        ("vi", "one", "gamma,epsilon,0", ("gamma", "epsilon", "0")),
        ("dropout", "probability", 0, ("0", "0", "0")),
        ("dropout", "margin", "gamma", ("gamma", "gamma", "gamma")),
        ("ensemble", "one", ["0", "gamma", "epsilon"], ("0", "gamma", "epsilon")),
    ],
)
def test_relevance_follows_a_literal_reading_of_the_rules(kind, start, given, rules):
    teacher, rows = untrained(kind), ROWS[:12]
    why = demur.explain(teacher, rows, members=3, start=start, rules=given, epsilon=0.2, gamma=0.7)
    members = member_layers(teacher, 3)
    assert np.isnan(rows).any()
    for row, inputs in enumerate(CODING.inputs(rows)):
        logits = np.array([forwards(layers, inputs)[-1] for layers in members])
        chances = softmax(logits, axis=1)
        first, second = np.eye(3)[np.argsort(-chances.mean(axis=0))[:2]]
        sent = {
            "probability": chances * first,
            "one": np.tile(first, (3, 1)),
            "margin": logits * (first - second),
        }[start]
        found = [
            literal(layers, inputs, each, rules, 0.2, 0.7)
            for layers, each in zip(members, sent, strict=True)
        ]
        relevance = np.array([by_column(parts) for parts, _ in found])
        assert why.label[row] == f"class{first.argmax()}"
        np.testing.assert_allclose(why.of_members(row).relevance, relevance, atol=1e-9)
        np.testing.assert_allclose(why.relevance[row], relevance.mean(axis=0), 1e-6, 1e-9)
        np.testing.assert_allclose(why.variance[row], relevance.var(axis=0), 1e-6, 1e-9)
        assert why.output[row] == pytest.approx(sent.sum() / 3)
        assert why.remainder[row] == pytest.approx(np.mean([lost for _, lost in found]), abs=1e-5)


def test_gamma_is_the_published_rule_where_inputs_and_sums_are_positive():
    coding = synthetic.encoding((3, 4), optional=(False, False))
    teacher, rows = untrained(coding=coding, hidden=(8,)), ordinary_rows(coding, 1)
    why = demur.explain(teacher, rows, members=2, start="one", rules="gamma,0", gamma=0.5)
    layers = member_layers(teacher, 2)[0]
    inputs, hidden, logits = forwards(layers, coding.inputs(rows)[0])
    k = why.explained[0]
    above = hidden * layers[1][0][:, k] / logits[k]
    weights, bias = (each + 0.5 * np.maximum(each, 0) for each in layers[0])
    expected = inputs * (weights @ (above / (inputs @ weights + bias)))
    np.testing.assert_allclose(
        why.of_members(0).relevance[0], [expected[:3].sum(), expected[3:].sum()]
    )


def test_lrp_0_is_gradient_times_input():
    teacher, rows = untrained(classes=2), ROWS[:20]
    why = demur.explain(teacher, rows, members=4, rules="0", start="margin", label="class1")
    for row, inputs in enumerate(CODING.inputs(rows).astype(float)):
        nudges = 1e-7 * np.eye(len(inputs))
        for layers, found in zip(
            member_layers(teacher, 4), why.of_members(row).relevance, strict=True
        ):
            up, down = (forwards(layers, inputs + each)[-1] @ [-1, 1] for each in (nudges, -nudges))
            np.testing.assert_allclose(found, by_column((up - down) / 2e-7 * inputs), atol=1e-6)


@pytest.mark.parametrize("kind", ["vi", "dropout", "ensemble"])
def test_in_the_thesiss_start_the_parts_add_up_to_the_mean_probability_of_20_members(kind):
    teacher, rows = untrained(kind), np.concatenate([ROWS, edge_rows(CODING)])
    why, (mean, spread) = (
        demur.explain(teacher, rows, start="probability"),
        teacher.moments(rows, 20),
    )
    np.testing.assert_allclose(why.relevance.sum(axis=1) + why.remainder, mean.max(1), atol=1e-5)
    np.testing.assert_allclose(why.output, mean.max(axis=1), atol=1e-5)
    np.testing.assert_allclose(why.uncertainty, spread[range(len(rows)), why.explained], atol=1e-4)
    assert np.isfinite(why.variance).all()


def test_a_row_has_one_explanation_alone_in_a_batch_and_on_each_call():
    teacher = untrained(hidden=(40, 30))
    whole, again = demur.explain(teacher, ROWS), demur.explain(teacher, ROWS[::-1])
    for name in ("relevance", "variance", "output", "remainder"):
        np.testing.assert_array_equal(getattr(again, name)[::-1], getattr(whole, name))
    for row in (0, 255, 256, 599):
        alone = demur.explain(teacher, ROWS[row])
        np.testing.assert_array_equal(alone.relevance[0], whole.relevance[row])
        np.testing.assert_array_equal(alone.variance[0], whole.variance[row])
    assert not np.allclose(demur.explain(teacher, ROWS, seed=1).variance, whole.variance)


@pytest.mark.parametrize("start", ["probability", "one", "margin"])
def test_the_uncertainty_goes_to_the_only_column_with_uncertain_weights(start):
    means = untrained(hidden=(30,)).teacher_.central_network
    scales = [replace(each, weights=0 * each.weights, bias=0 * each.bias) for each in means]
    scales[0].weights[2] = 0.3  # the input of column4
    source = variational(means, tuple(scales))
    teacher = BayesianClassifier.from_teacher(untrained().schema_, CODING, source)
    why = demur.explain(teacher, ROWS, start=start)
    assert why.ranking().index[0] == "column4" != why.ranking()["answer_share"].idxmax()
    assert why.ranking().sum().tolist() == pytest.approx([1, 1])
    layer = why.first_layer()
    assert set(layer.column[layer.deviation.any(axis=1)]) == {3}


def test_a_trained_teacher_blames_the_column_whose_value_it_hardly_saw():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1500, 3)), columns=["signal", "noise", "hum"])
    table["site"] = ["rare"] * 6 + ["north", "south", "east"] * 498
    labels = table["signal"] + random.normal(0, 0.3, len(table)) > 0
    teacher = BayesianClassifier(hidden=(16,)).fit(table, labels)
    usual = table[6:306]
    why = demur.explain(teacher, usual.assign(site="rare"), start="margin")
    assert why.ranking().index[0] == "site"
    assert (
        why.variance[:, 3].mean()
        > 3 * demur.explain(teacher, usual, start="margin").variance[:, 3].mean()
    )
    assert why.ranking()["answer_share"].idxmax() == "signal"


@pytest.fixture(scope="module")
def fevers():
    """A rare class that rises with the heat, so that its logit is mostly negative."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000, 3)), columns=["heat", "pressure", "noise"])
    risk = 1.5 * table.heat - table.pressure - 3 + random.logistic(size=len(table))
    return BayesianClassifier(hidden=(16, 8), epochs=30).fit(table, (risk > 0).astype(int)), table


@pytest.mark.parametrize("label", [None, 0, 1])
def test_the_strongest_columns_sign_is_that_of_occluding_it(fevers, label):
    teacher, table = fevers

    def agreement(**settings):
        why = demur.explain(teacher, table[:500], label=label, **settings)
        rows, strongest = np.arange(500), np.abs(why.relevance).argmax(axis=1)
        occluded = why.features.copy()
        occluded[rows, strongest] = teacher.encoding_.center[strongest]
        fall = teacher.predict_proba(why.features) - teacher.predict_proba(occluded)
        return np.mean(
            np.sign(fall[rows, why.explained]) == np.sign(why.relevance[rows, strongest])
        )

    assert agreement() > 0.97
    if label == 1:
        assert agreement(start="probability") < 0.5  # why that is not the default


def test_values_are_the_users_own():
    row = dict.fromkeys(untrained().schema_.names, 1.5) | {"column2": "kind2", "column5": None}
    why = demur.explain(untrained(), [row, row | {"column2": "new", "column1": None}])
    assert [why.value_text(0, column) for column in (0, 1, 4)] == ["1.5", "kind2", "missing"]
    assert [why.value_text(1, column) for column in (0, 1)] == ["missing", "(unknown category)"]


def test_the_first_layer_of_a_dropout_teacher_has_the_deviation_of_its_coin():
    teacher = untrained("dropout")
    source = dropout(teacher.teacher_.central_network, (0.5, 0, 0))
    teacher = BayesianClassifier.from_teacher(teacher.schema_, CODING, source)
    layer, weights = (
        demur.explain(teacher, ROWS[:1]).first_layer(),
        source.central_network[0].weights,
    )
    np.testing.assert_allclose(layer.mean, weights, rtol=0.25)
    np.testing.assert_allclose(layer.deviation, np.abs(weights), rtol=0.05)


def test_an_imported_network_is_explained_in_its_own_units_whatever_the_batch():
    weights = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
        for name, width in (("x", 4), ("p", 2))
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["z"]),
        helper.make_node("Softmax", ["z"], ["p"]),
    ]
    models = [
        helper.make_model(
            helper.make_graph(nodes, "linear", *ends, [numpy_helper.from_array(each, "w")]),
            opset_imports=[helper.make_opsetid("", 20)],
            ir_version=9,
        )
        for each in weights
    ]
    rows = np.random.default_rng(1).normal(3, 1, (9, 4)).astype(np.float32)
    expected = rows * (weights[..., 1] - weights[..., 0])[:, None]
    teacher = demur.from_onnx(models, columns=list("abcd"))
    for part in (slice(None), slice(4, 5)):
        why = demur.explain(teacher, rows[part], start="margin", label=1)
        assert why.columns == tuple("abcd")
        np.testing.assert_allclose(why.relevance, expected.mean(axis=0)[part], atol=1e-5)
        np.testing.assert_allclose(why.variance, expected.var(axis=0)[part], atol=1e-4)


def test_a_sampler_cannot_be_explained():
    def sample(X):
        return np.random.default_rng().dirichlet([1, 1], (4, len(X)))

    with pytest.raises(DemurError, match="no members to export or explain"):
        demur.explain(demur.from_sampler(sample), np.arange(60.0).reshape(20, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rules": "0,gamma"}, "2 rules, and the network has 3 layers"),
        ({"rules": "alpha"}, "--rules alpha"),
        ({"label": "class7"}, 'no class "class7"'),
        ({"members": 1}, "--members 1"),
        ({"epsilon": float("nan")}, "--epsilon nan"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(DemurError, match=message):
        demur.explain(untrained(), ROWS, **settings)


def test_bins_of_values_hold_ten_rows_or_more():
    values = np.concatenate([np.zeros(900), np.arange(1, 96), np.full(12, np.nan), [np.inf]])
    bins = relevance_by_value(values, 2 * np.nan_to_num(values, nan=-1, posinf=0), False)
    assert bins["rows"].tolist() == [12, 900, *[10] * 8, 15]
    assert bins["median"].tolist() == [-2, 0, *range(11, 171, 20), 176]
    categories = relevance_by_value(np.repeat([0.0, 1, 2], [10, 9, 30]), np.ones(49), True)
    assert categories["value"].tolist() == [0, 2]


def test_memory_beyond_the_result_does_not_grow_with_rows_or_members():
    teacher, rows = untrained(hidden=(200,)), np.tile(ROWS, (5, 1))
    tracemalloc.start()
    demur.explain(teacher, rows, members=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(rows) * 200 * 8 / 8  # an eighth of all activations


def test_explaining_imports_neither_tensorflow_nor_matplotlib(tmp_path):
    untrained().save(tmp_path)
    script = f"""
import pathlib, sys, demur
demur.explain(demur.BayesianClassifier.load(pathlib.Path({str(tmp_path)!r})), [[0.0] * 6])
print([name for name in ("tensorflow", "matplotlib") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
