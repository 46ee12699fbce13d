"""The TensorFlow form of each operation against its NumPy reference, and the optimisation loop."""

import inspect

import numpy as np
import pytest

import synthetic
from demur_runtime.errors import DemurError
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward
from demur_train.networks.parameters import parameters_of, with_parameters
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import optimise
from demur_train.training.quiet_tensorflow import tf

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(3, 7, 6, 4)).astype(np.float32)
UNEVEN = ((1, 0), (1, 1))


def normal(*shape):
    return (0.3 * RANDOM.normal(size=shape)).astype(np.float32)


def conv(name, source, *shape, members=(), **options):
    weights, bias = normal(*members, *shape), normal(*members, shape[-1])
    return op.Conv(name, (source,), weights, bias, name != "depth", members=sum(members), **options)


SMOOTH = (
    conv("wide", "inputs", 3, 3, 4, 4, padding=((2, 2), (1, 1)), dilation=(2, 1)),
    op.Add("sum", ("wide", "inputs"), relu=True),
    conv("depth", "sum", 3, 2, 1, 8, groups=4, stride=(2, 1), padding=UNEVEN),
    conv("grouped", "depth", 1, 2, 4, 6, groups=2),
    op.Affine("scaled", ("grouped",), 20 * normal(6), normal(6)),
    *(op.Activation(name, ("scaled",), name, 0.1) for name in op.ACTIVATIONS),
    op.Concatenate("joined", tuple(op.ACTIVATIONS)),
    op.Pad("padded", ("joined",), ((0, 1), (1, 0), (0, 2))),
    op.MaxPool("peaks", ("padded",), (2, 2), (1, 2), UNEVEN),
    op.AveragePool("blurred", ("peaks",), (2, 3), (1, 1), UNEVEN),
    op.GlobalAveragePool("means", ("blurred",)),
    op.GlobalMaxPool("tops", ("blurred",)),
    op.Multiply("product", ("means", "tops")),
    conv("voices", "inputs", 7, 5, 4, 2, members=(3,)),
    op.Reshape("flat", ("voices",), (4,)),
    synthetic.dense(RANDOM, "each", ["flat", "product"], 60, 3, False, (3,)),
    op.Softmax("votes", ("each",)),
    op.Mean("mean", ("votes",)),
    op.Spread("spread", ("votes",)),
    synthetic.dense(RANDOM, "logits", ["mean", "spread", "product"], 62, 3, False),
    op.Margins("margins", ("logits",)),
    op.Anchor("anchored", ("mean", "margins"), 0.75),
    op.HalfSigmoid("half", ("anchored",)),
    op.HalfClamp("clamped", ("anchored",)),
    op.Largest("largest", ("half",)),
    op.GlobalSum("sums", ("blurred",), 0.25),
    op.Exponential("deviation", ("mean",), 1),
)
STEPPED = (
    op.Round("rounded", ("logits",), 2, -1.0, 0.75),
    op.Quantize("coded", ("logits",), 4, 2),
    op.Saturation("saturated", ("coded",)),
    op.Logarithm("logarithm", ("mean",)),
    op.Lookup("looked_up", ("rounded",), 2, -1.0, np.arange(8.0) ** 2),
    synthetic.random_trees(RANDOM, ["mean", "logits"], 6, 3, count=4, depth=3, leaf_width=2),
)


def test_every_operation_agrees_with_its_reference():
    nodes = SMOOTH + STEPPED
    classes = {each for _, each in inspect.getmembers(op, inspect.isclass)}
    concrete = {
        each for each in classes if issubclass(each, op.Operation) and not inspect.isabstract(each)
    }
    assert concrete == set(map(type, nodes))
    got = tf.function(lambda x: traced(nodes, {"inputs": x}), jit_compile=True, autograph=False)
    expected = forward(nodes, {"inputs": IMAGES.astype(np.float64)})
    for name, value in got(IMAGES).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=2e-5, err_msg=name)


def test_gradients_agree_with_the_references_finite_differences():
    start = {key: array.astype(np.float64) for key, array in parameters_of(SMOOTH).items()}

    @tf.function(jit_compile=True, autograph=False)
    def gradients(parameters):
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            total = tf.reduce_sum(traced(SMOOTH, {"inputs": IMAGES}, parameters)["anchored"])
        return tape.gradient(total, parameters)

    def reference(key, change):
        nodes = with_parameters(SMOOTH, {key: start[key] + change})
        return forward(nodes, {"inputs": IMAGES.astype(np.float64)})["anchored"].sum()

    for key, gradient in gradients(parameters_of(SMOOTH)).items():
        direction = np.random.default_rng(1).normal(size=start[key].shape)
        slope = (reference(key, 1e-7 * direction) - reference(key, -1e-7 * direction)) / 2e-7
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=2e-3, abs=1e-4), key


def test_rounding_passes_gradients_straight_through_within_its_limits():
    logits = tf.constant([[-3.0, 0.1, 0.9]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        rounded = traced(STEPPED[:1], {"logits": logits})["rounded"]
    assert rounded.numpy().tolist() == [[-1, 0, 0.75]]
    assert tape.gradient(rounded, logits).numpy().tolist() == [[0, 1, 0]]


def least_squares(**options):
    x = np.random.default_rng(0).normal(size=(256, 3)).astype(np.float32)
    *_, (found, _) = optimise(
        lambda p, batch, _: tf.reduce_mean((batch[0] @ p["slopes"] - batch[1]) ** 2),
        {"slopes": np.zeros((3, 1), np.float32)},
        [x, x @ np.float32([[1], [-2], [0.5]])],
        **{"epochs": 40, "batch_size": 32, "learning_rate": 0.05, "remedy": "slow down"} | options,
        random=np.random.default_rng(0),
    )
    return found["slopes"][:, 0]


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "sgd"])
def test_each_optimiser_solves_least_squares(optimizer):
    np.testing.assert_allclose(least_squares(optimizer=optimizer), [1, -2, 0.5], atol=0.01)


def test_a_rate_of_zero_freezes_a_parameter_and_a_projection_constrains_one():
    found = least_squares(
        learning_rate={"slopes": np.float32([[0.05], [0.05], [0]])},
        project=lambda p: {"slopes": tf.maximum(p["slopes"], -1.0)},
    )
    assert found[1:].tolist() == [-1, 0]
    assert found[0] == pytest.approx(1, abs=0.2)


def test_divergence_names_the_remedy():
    with pytest.raises(DemurError, match=r"diverged in epoch .*slow down"):
        least_squares(optimizer="sgd", learning_rate=1e3)


def test_many_optimisations_bring_no_warning_of_retracing(caplog):
    def loss(parameters, batch, _):
        return tf.reduce_mean((parameters["w"] - batch[0]) ** 2)

    options = {"epochs": 1, "batch_size": 2, "learning_rate": 0.1, "random": RANDOM, "remedy": ""}
    for _ in range(7):
        list(optimise(loss, {"w": normal(1)}, [normal(2)], **options))
    assert "retracing" not in caplog.text
