import numpy as np
import pytest

import demur
from demur.data.examples import shaped_schema
from demur.estimators.classifier import BayesianClassifier
from demur.plotting import to_bytes
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward
from demur_train.inputs.scaling import encoding_for
from demur_train.tasks.classification import Classification
from demur_train.teachers.laplace import with_laplace
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Teacher

RANDOM = np.random.default_rng(0)


def conv(name, source, *shape, **geometry):
    weights, bias = RANDOM.normal(0, 0.4, shape), RANDOM.normal(0, 0.2, shape[-1])
    return op.Conv(name, (source,), weights, bias, True, **geometry)


def branching_teacher(shape):
    nodes = (
        op.Reshape("image", (INPUTS,), (6, 5, 2)),
        op.Pad("padded", ("image",), ((1, 0), (0, 1), (0, 0))),
        conv("first", "padded", 2, 2, 2, 4, dilation=(2, 1)),
        conv("grouped", "first", 3, 3, 2, 4, groups=2, padding=((1, 1), (1, 1))),
        op.Add("sum", ("first", "grouped")),
        op.AveragePool("smooth", ("sum",), (2, 2), (1, 1), ((0, 1), (0, 1))),
        conv("strided", "smooth", 2, 2, 4, 3, stride=(2, 2)),
        op.GlobalAveragePool("means", ("strided",)),
        op.MaxPool("peaks", ("sum",), (2, 2), (2, 2)),
        op.GlobalMaxPool("tops", ("peaks",)),
        op.Concatenate("both", ("means", "tops")),
        op.Dense(LOGITS, ("both",), RANDOM.normal(size=(7, 2)), np.zeros(2), False),
    )
    rows = RANDOM.normal(size=(30, *shape)).astype(np.float32)
    plain = Teacher((StochasticGraph(nodes),), shape, Classification(2))
    schema = shaped_schema(shape, ("a", "b"))
    encoding = encoding_for(schema, rows.reshape(30, -1), "raw")
    teacher = with_laplace(plain, rows, rows, None, 0)
    return BayesianClassifier.from_teacher(schema, encoding, teacher), rows


@pytest.mark.parametrize("shape", [(6, 5, 2), (30, 2)], ids=["image", "signal"])
def test_lrp_0_through_a_graph_is_the_input_times_the_gradient(shape):
    teacher, rows = branching_teacher(shape)
    why = demur.explain(teacher, rows[:2], rules="0", label="b", members=3)
    nudged = rows[0].astype(float) * (1 + 1e-6 * np.eye(61, 60).reshape(-1, *shape))
    members = (teacher.teacher_.member(index, 0) for index in range(3))
    margins = np.array([np.diff(forward(each, {INPUTS: nudged})[LOGITS])[:, 0] for each in members])
    expected = (margins[:, :-1] - margins[:, -1:]) / 1e-6
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(why.relevance[0], expected.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(why.variance[0], expected.var(axis=0), atol=1e-4)
    for figure, panels in ((why.plot_row(0), 3), (why.plot_ranking(), 2)):
        assert len([axes for axes in figure.axes if axes.get_label() != "<colorbar>"]) == panels
        assert to_bytes(figure, "svg")
