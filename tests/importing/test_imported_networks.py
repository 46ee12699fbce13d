"""How any imported network meets rows, classes and runs. ONNX is the quickest way to make one."""

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import softmax

import demur
import synthetic
from demur import DemurError
from demur.cli import main
from demur.importing import from_onnx, load_network
from demur_runtime import Predictor
from demur_train.networks.architecture import values_of
from onnx_networks import (
    B1,
    B2,
    CENTER,
    IMAGES,
    NORMALISING,
    RANDOM,
    ROWS,
    SCALE,
    STANDARD,
    W1,
    W2,
    W3,
    assert_samples_like,
    by_hand,
    convolutional,
    dropout,
    in_onnx_runtime,
    linear,
    network,
    usual,
)

LEVELS = np.array(["low", "medium", "high"])
LEVEL = LEVELS[STANDARD[:, :3].argmax(axis=1)]
PICKING = [dropout(0.05), linear(5 * np.eye(3, 4, dtype="f4"), 0 * B2)]  # the largest of three


def test_dropout_on_raw_inputs_stays_exact_when_they_are_centred():
    imported = from_onnx(usual(dropout(0.3)))
    teacher = imported.with_rows(ROWS)
    assert teacher.encoding_.center[0] == pytest.approx(100, rel=0.1)
    assert_samples_like(teacher, ROWS[:20], by_hand(ROWS[:20], input_rate=0.3))
    np.testing.assert_allclose(teacher.sample_proba(ROWS), imported.sample_proba(ROWS), atol=1e-5)


def test_huge_activations_are_brought_near_1_and_the_answers_stay():
    model = network(
        *NORMALISING, linear(W1 * 1e4, B1 * 1e4), ("Relu",), dropout(0.4), linear(W2 / 1e4, B2)
    )
    teacher = from_onnx(model).with_rows(ROWS)
    hidden = teacher.teacher_.central_network[0].apply(teacher.encoding_.inputs(ROWS))
    assert 0.5 < np.sqrt(np.mean(hidden**2)) <= 1
    assert_samples_like(teacher, ROWS[:20], by_hand(ROWS[:20]))


def test_an_ensemble_of_any_shapes_has_the_spread_of_its_networks(tmp_path):
    first = [*NORMALISING, linear(W1, B1), ("Relu",)]
    models = [
        network(*NORMALISING, linear(W1[:3], B2)),
        network(*first, dropout(0.5, training=False), linear(W2, B2)),
        network(*first, linear(W3[:5], B1[:5]), ("Relu",), linear(W2[:, :5], B2)),
    ]
    paths = [tmp_path / f"{number}.onnx" for number in range(3)]
    for model, path in zip(models, paths, strict=True):
        onnx.save(model, path)
    inputs = (ROWS - CENTER) / SCALE
    hidden = np.maximum(inputs @ W1.T + B1, 0)
    deeper = np.maximum(hidden @ W3[:5].T + B1[:5], 0)
    samples = softmax(np.array([inputs @ W1[:3].T, hidden @ W2.T, deeper @ W2[:, :5].T]) + B2, 2)
    moments = load_network(paths).with_rows(ROWS).moments(ROWS)
    np.testing.assert_allclose(moments, (samples.mean(axis=0), samples.std(axis=0)), atol=1e-5)


def test_named_columns_are_found_in_any_order_and_truth_values_are_numbers():
    frame = pd.DataFrame(ROWS, columns=list("abcd")).assign(c=ROWS[:, 2] > 0.5)
    imported = from_onnx(usual(), columns=list("abcd"), classes=["z", "y", "x"])
    expected = from_onnx(usual()).predict_proba(frame.to_numpy(np.float32))
    shuffled = frame[list("dacb")].assign(unused=1)
    teacher = imported.with_rows(shuffled)
    np.testing.assert_allclose(teacher.predict_proba(shuffled), expected, atol=1e-5)
    assert teacher.predict(shuffled).tolist() == ["zyx"[best] for best in expected.argmax(axis=1)]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (ROWS[:, :3], None, "takes 4 inputs, and the table gives 3 columns"),
        (ROWS, ["a", "b"] * 150, "3 classes, and the labels hold 2"),
        (np.where(ROWS > 3e4, np.nan, ROWS), None, '"column4" has missing'),
        (pd.DataFrame(ROWS[:, :3]).assign(town="Ulm"), None, '"town" holds text such as "Ulm"'),
    ],
    ids=lambda value: "",
)
def test_a_table_that_does_not_fit_the_network_is_refused(X, y, message):
    with pytest.raises(DemurError, match=message):
        from_onnx(usual()).with_rows(X, y)


def test_a_run_from_a_file_keeps_the_users_network(tmp_path):
    onnx.save(usual(dropout(0.3)), tmp_path / "network.onnx")
    imported = from_onnx(tmp_path / "network.onnx")
    frame = pd.DataFrame(ROWS, columns=list("abcd"))
    frame.assign(y=np.arange(300) % 3).to_csv(tmp_path / "table.csv", index=False)
    demur.train(tmp_path / "table.csv", "y", tmp_path / "run", from_=[tmp_path / "network.onnx"])
    samples = demur.open_run(tmp_path / "run").teacher.sample_proba(frame)
    np.testing.assert_allclose(samples, imported.sample_proba(frame), atol=1e-5)


def test_a_network_with_no_hidden_layer_distills():
    imported = from_onnx(network(*NORMALISING, dropout(0.3), linear(W1[:3] * 3, B2)))
    model = demur.distill(imported, ROWS, student_rows=8000, student_budget=100)
    answer, own = model.predict(ROWS), softmax((ROWS - CENTER) / SCALE @ W1[:3].T * 3 + B2, axis=1)
    np.testing.assert_allclose(answer.probability, own, atol=1e-5)
    assert np.abs(answer.uncertainty - imported.moments(ROWS)[1]).mean() < 0.03


@synthetic.needs("cc")
def test_a_float_network_keeps_its_answers_in_each_format_and_as_a_folder(tmp_path):
    model, rows = convolutional(("Relu",)), RANDOM.normal(size=(300, 3, 7, 6)).astype(np.float32)
    built = demur.distill(from_onnx(model), rows, student_rows=4000, student_epochs=5)
    folder = tmp_path / "model"
    assert list(built.export(folder)) == ["onnx", "tflite", "c"]
    expected = in_onnx_runtime(
        model, far := IMAGES * np.geomspace(1, 20, 40, dtype="f")[:, None, None, None]
    )
    for backend in ("onnx", "tflite", "c"):
        answer = Predictor(folder, backend).predict(far)
        np.testing.assert_allclose(answer.probability, expected, atol=1e-4)
        assert answer.abstain[-10:].all()
    np.savez(tmp_path / "far.npz", x=far, y=expected.argmax(axis=1))
    said = CliRunner().invoke(main, ["evaluate", str(folder), str(tmp_path / "far.npz")])
    assert "100.0%" in said.stdout
    assert "µs through Predictor" in CliRunner().invoke(main, ["bench", str(folder)]).stdout


def test_a_table_needs_no_labels_and_may_lack_a_class(tmp_path):
    onnx.save(network(*NORMALISING, *PICKING[1:]), path := tmp_path / "network.onnx")
    frame = pd.DataFrame(ROWS, columns=[*"abcd"])
    frame.to_csv(tmp_path / "bare.csv", index=False)
    frame.assign(level=LEVEL)[LEVEL != "low"].to_csv(tmp_path / "some.csv", index=False)
    for name, target in (("bare", None), ("some", "level")):
        run = demur.train(
            tmp_path / f"{name}.csv",
            target,
            tmp_path / name,
            from_=path,
            classes=[*LEVELS.tolist()],
        )
        assert run.split.test.labelled == (target is not None)
        assert np.mean(run.teacher.predict(frame) == LEVEL) > 0.9


@pytest.mark.parametrize("layout", ["channels first", "flat"])
def test_a_network_reads_the_windows_of_a_log_with_or_without_labels(tmp_path, layout):
    random = np.random.default_rng(3)
    kernel, matrix = (random.normal(size=s).astype("f") for s in [(4, 2, 3), (3, 16)])
    steps = [("Conv", kernel), ("Relu",), ("MaxPool", {"kernel_shape": [3]}), ("Flatten",)]
    steps, shape = (steps, (2, 8)) if layout != "flat" else ([], (16,))
    model = network(*steps, linear(matrix / 4, B2), ("Softmax",), shape=shape)
    onnx.save(model, path := tmp_path / "network.onnx")
    windows = random.normal(size=(150, 8, 2)).astype(np.float32)
    expected = in_onnx_runtime(model, windows.swapaxes(1, 2) if steps else windows.reshape(-1, 16))
    log = pd.DataFrame(windows.reshape(-1, 2), columns=["pitch", "roll"])
    log.to_csv(tmp_path / "bare.csv", index=False)
    log.assign(state=expected.argmax(axis=1).repeat(8)).to_csv(tmp_path / "full.csv", index=False)
    for name, target in (("bare", None), ("full", "state")):
        given = tmp_path / f"{name}.csv", target, tmp_path / name
        run = demur.train(*given, from_=path, window=8, hop=8)
        assert run.teacher.schema_.names == ("pitch", "roll")
        (logits,) = values_of(run.teacher.teacher_.central_network, windows, "logits")
        np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-5)
        assert run.split.test.labelled == (target is not None)
    with pytest.raises(DemurError, match=r"a window is 9 readings of 2 channels"):
        demur.train(tmp_path / "bare.csv", None, tmp_path / "other", from_=path, window=9)


@pytest.mark.parametrize("name", ["rows.csv", "rows.npz"])
@pytest.mark.parametrize("unknown", ["broken", "broken,low"])
def test_unknown_classes_are_set_aside_and_the_network_keeps_its_own(tmp_path, name, unknown):
    onnx.save(network(*NORMALISING, *PICKING[1:]), path := tmp_path / "network.onnx")
    labels, frame = np.where(np.arange(300) % 10, LEVEL, "broken"), pd.DataFrame(ROWS)
    frame.add_prefix("x").assign(y=labels).to_csv(tmp_path / "rows.csv", index=False)
    np.savez(tmp_path / "rows.npz", x=ROWS, y=labels)
    options = {"from_": path, "classes": "low,medium,high", "unknown": unknown}
    run = demur.train(tmp_path / name, "y", tmp_path / "run", **options)
    counts = {each.name: len(each.features) for each in run.split.unknown}
    assert counts == {each: np.sum(labels == each) for each in unknown.split(",")}
    assert sum(map(len, run.split.parts)) == 300 - sum(counts.values())
    classes, test = np.array(run.teacher.schema_.classes), run.split.test
    assert sorted(classes) == sorted(LEVELS)
    assert np.mean(run.teacher.predict(test.features) == classes[test.labels]) > 0.9


def test_outputs_in_another_order_than_the_sorted_classes_need_names():
    sure = network(*NORMALISING, *PICKING)
    with pytest.raises(DemurError, match=r"classes=\['low', 'medium', 'high'\]"):
        from_onnx(sure).with_rows(ROWS, LEVEL)
    teacher = from_onnx(sure, classes=LEVELS).with_rows(ROWS, LEVEL)
    assert np.mean(teacher.predict(ROWS) == LEVEL) > 0.9


def test_a_run_takes_the_order_of_classes_that_its_refusal_names(tmp_path):
    onnx.save(network(*NORMALISING, *PICKING), path := tmp_path / "network.onnx")
    frame = pd.DataFrame(ROWS, columns=[*"abcd"])
    frame.assign(level=LEVEL).to_csv(table := tmp_path / "table.csv", index=False)
    for wrong in ("", "medium,low,high"):
        with pytest.raises(DemurError, match="pass --classes low,medium,high,"):
            demur.train(table, "level", tmp_path / "run", from_=path, classes=wrong)
    demur.train(table, "level", tmp_path / "run", from_=path, classes="low,medium,high")
    assert np.mean(demur.open_run(tmp_path / "run").teacher.predict(frame) == LEVEL) > 0.9


def test_a_table_that_lacks_the_scaling_of_the_networks_training_is_refused():
    imported = from_onnx(network(*PICKING), classes=LEVELS)
    with pytest.raises(DemurError, match="scale the table alike"):
        imported.with_rows(ROWS, LEVEL)
    assert np.mean(imported.with_rows(STANDARD, LEVEL).predict(STANDARD) == LEVEL) > 0.9


def test_a_network_that_favours_a_rare_class_is_not_refused():
    rare = (STANDARD[:, 0] > 1.9).astype(int)
    eager = network(*NORMALISING, dropout(0.05), linear(np.float32([[3, 0, 0, 0]]), 0 * B2[:1]))
    assert from_onnx(eager).with_rows(ROWS, rare).predict(ROWS)[rare == 1].all()
