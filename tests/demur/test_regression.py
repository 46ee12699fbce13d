"""A regression, from the table to each format. The true mean and noise are known."""

import copy
import ctypes
import shutil
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from tflite_micro import runtime

import demur
import synthetic
from demur.cli import main
from demur.data.loading import load_training_data
from demur.settings import DataSettings
from demur.sweeping import trial
from demur.sweeping.folds import make_folds
from demur_runtime import Predictor
from demur_runtime.c.compiler import cached_library
from demur_train.networks.architecture import values_of
from demur_train.networks.trends import TRENDS, trend_layer
from demur_train.teachers.fitting import fit_teacher
from demur_train.teachers.regression import RegressionFit
from demur_train.training.quiet_tensorflow import tf

OFFSET = 1e4
SMALL = {"hidden": (24, 16), "epochs": 40, "kl_weight": 0.25}
QUICK = {"student_rows": 12_000, "student_epochs": 40, "student_budget": 4}
FORMATS = "onnx,tflite,c,c-int,tflite-int8,tflite-int16"


def noise_of(rows):
    return 0.1 + 0.5 * rows.load


def pumps(count, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"speed": random.uniform(-2, 2, count), "load": random.random(count)})
    rows["kind"] = random.choice(["old", "new"], count)
    mean = OFFSET + 2 * np.sin(rows.speed) + (rows.kind == "old")
    return rows.assign(flow=mean + random.normal(0, noise_of(rows))).round(5)


NEW = pumps(4000, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    pumps(4000, 0).to_csv(folder / "pumps.csv", index=False)
    NEW.to_csv(folder / "new.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    trained = demur.train(folder / "pumps.csv", "flow", folder / "run", **SMALL)
    trained.distill(**QUICK).export(to=FORMATS).evaluate()
    return trained


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_error_is_near_the_noise_and_the_interval_follows_it(run):
    answer = run.model.predict(NEW)
    assert np.std(answer.value - NEW.flow) < 1.08 * np.sqrt(np.mean(noise_of(NEW) ** 2))
    assert np.corrcoef(answer.high - answer.low, noise_of(NEW))[0, 1] > 0.9


@pytest.mark.parametrize("backend", ["numpy", *FORMATS.split(",")])
def test_each_format_covers_new_rows_and_gives_the_models_values(run, folder, backend):
    command(
        "predict", run.path, folder / "new.csv", "--backend", backend, "--out", folder / "out.csv"
    )
    table, answer = pd.read_csv(folder / "out.csv"), run.model.predict(NEW)
    assert list(table) == ["value", "abstain", "uncertainty", "low", "high", "novelty"]
    # 300 calibration rows fix the coverage to a standard deviation of 0.017.
    assert NEW.flow.between(table.low, table.high).mean() == pytest.approx(0.9, abs=0.045)
    rounded = "int" in backend
    assert np.std(table.value - answer.value) < (0.05 if rounded else 0.002)
    assert np.median(table.uncertainty / answer.uncertainty) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("backend", ["tflite-int8", "tflite-int16"])
def test_an_integer_format_has_an_interval_of_its_own(run, backend):
    rows = run.model.rule.evidence
    answer = Predictor(run.path / "model", backend).predict(rows.unseen)
    inside = np.sum((answer.low <= rows.unseen_labels) & (rows.unseen_labels <= answer.high))
    assert abs(inside - np.ceil(0.9 * (len(rows.unseen) + 1))) <= 3  # LiteRT rounds otherwise
    assert run.metrics["exports"][backend]["details"]["width_ratio"] != 1


def test_integer_c_decodes_its_answer_to_the_targets_units(run):
    place = run.path / "model/c-int"
    library = cached_library(
        f'#include "{place}/demur_model_int.c"\n#include "{place}/demur_model_int_encode.h"\n'
        "void numbers(const float *x, demur_model_int_numbers *y) { demur_model_int_answer a;"
        " demur_model_int_predict_features(x, &a); *y = demur_model_int_decode(&a); }"
    )
    row, found = run.teacher.features(NEW[:1])[0], np.zeros(4, np.float32)
    library.numbers(ctypes.c_void_p(row.ctypes.data), ctypes.c_void_p(found.ctypes.data))
    answer = run.model.predict(row)
    expected = [answer.value, answer.low, answer.high, answer.uncertainty]
    assert found == pytest.approx(expected, abs=0.1)


@synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")
def test_an_emulated_chip_gives_the_references_answers(run):
    used = run.bench("cortex-m4")  # it raises if an answer differs
    assert 0 < used["c-int"]["instructions"] < 20_000 and "c" in used


def test_the_model_knows_less_and_abstains_away_from_the_data(run):
    rows = NEW[:500]
    near = run.model.predict(rows)
    far = run.model.predict(rows.assign(speed=3.5 * np.sign(rows.speed)))
    assert far.uncertainty.mean() > 1.2 * near.uncertainty.mean()
    assert np.mean(far.high - far.low) > np.mean(near.high - near.low)
    assert near.abstain.mean() < 0.1 < 0.9 < far.abstain.mean()
    assert set(far.reason[far.abstain]) != {None}


def test_evaluation_gives_the_figures_that_the_answers_show(run, folder):
    figures = run.evaluate(folder / "new.csv", by="kind")
    answer, model = run.model.predict(NEW), figures["model"]
    assert model["rmse"] == pytest.approx(np.sqrt(np.mean((answer.value - NEW.flow) ** 2)), 1e-4)
    assert model["coverage"] == pytest.approx(
        NEW.flow.between(answer.low, answer.high).mean(), 1e-3
    )
    best = np.mean(-np.log(noise_of(NEW) * np.sqrt(2 * np.pi * np.e)))
    assert best - 0.12 < model["log_likelihood"] < best + 0.03
    assert sum(each["rows"] for each in figures["subgroups"]["kind"]) == len(NEW)
    assert figures["fidelity"] > 0.85


def test_the_commands_and_the_report_speak_of_values(run, folder):
    assert "Inside the interval" in command("evaluate", run.path)
    told = command("explain", run.path, folder / "new.csv", "--row", 1)
    assert f"answers {run.model.predict(NEW[:1]).value[0]:.6g}" in told
    assert "from the training mean" in told
    page = run.report(folder / "report.html").read_text(encoding="utf-8")
    assert "plot-values" in page and "plot-intervals" in page and "plot-roc" not in page


def test_relevance_adds_up_to_the_value(run):
    why = demur.explain(run.model, NEW[:200])
    assert np.std(why.value - run.model.predict(NEW[:200]).value) < 0.1
    assert np.ptp(why.value - why.relevance.sum(axis=1) - why.remainder) < 0.01
    assert why.ranking().answer_share.idxmax() == "speed"


def test_sampled_members_export_with_a_calibrated_interval(run, folder):
    run.model.members(20).export(folder / "members", "onnx,tflite,c")
    answer = Predictor(folder / "members", "onnx").predict(NEW)
    assert NEW.flow.between(answer.low, answer.high).mean() == pytest.approx(0.9, abs=0.045)


def test_a_limit_on_uncertainty_is_in_the_targets_units(run, tmp_path):
    limit = float(np.median(run.model.predict(NEW).uncertainty))
    other = demur.open_run(shutil.copytree(run.path, tmp_path / "run"))
    other.settings = other.settings.model_copy(update={"max_uncertainty": limit})
    outputs = other.rule(run.model.schema).compile(run.model.graph).run(run.teacher.features(NEW))
    assert np.mean(outputs.abstain == (outputs.uncertainty[:, 0] > limit)) > 0.999


def test_a_sweeps_trial_gives_a_regressions_figures(run, monkeypatch):
    monkeypatch.setattr(trial, "_teacher", lambda _: run.teacher)
    monkeypatch.setattr(trial, "distill_by_rule", lambda *_: run.model)
    fold = make_folds(run.split, None, 0).fold(0)
    job = trial.Job(run.settings, run.model.schema, fold, True, None, demur.__version__)
    figures, answer = trial.run_trial(job)["metrics"], run.model.predict(fold.judged.features)
    assert figures["mae"] == pytest.approx(np.abs(answer.value - fold.judged.values).mean(), 1e-3)
    assert figures["log_loss"] == pytest.approx(
        -run.evaluate()["model"]["log_likelihood"], abs=0.15
    )


def test_an_imported_network_keeps_its_values_and_gains_an_interval():
    X, y = NEW[["speed", "load"]], NEW.flow - OFFSET
    network = MLPRegressor(hidden_layer_sizes=(16,), learning_rate_init=0.02, random_state=0)
    network.fit(X[:1000], y[:1000])
    model = demur.distill(demur.from_sklearn(network), X[1000:3000], y[1000:3000], **QUICK)
    answer = model.predict(X[3000:])
    assert answer.value == pytest.approx(network.predict(X[3000:]), abs=1e-4)
    assert y[3000:].between(answer.low, answer.high).mean() == pytest.approx(0.9, abs=0.04)
    with pytest.raises(demur.DemurError, match="units that it was trained on"):
        demur.distill(demur.from_sklearn(network), X, y + 100)
    with pytest.raises(demur.DemurError, match="needs true values"):
        demur.distill(demur.from_sklearn(network), X)


@pytest.mark.filterwarnings("ignore")  # those of TensorFlow's converter
def test_an_int8_network_keeps_its_values_in_the_integer_formats(tmp_path):
    X, y = NEW[["speed", "load"]].to_numpy("f"), NEW.flow - OFFSET + 5
    fitted = MLPRegressor(hidden_layer_sizes=(16,), learning_rate_init=0.02, random_state=0)
    fitted.fit(X[:1000], y[:1000])
    layers = [keras.Input((2,), 1), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
    network = keras.Sequential(layers)
    network.set_weights(
        [a for pair in zip(fitted.coefs_, fitted.intercepts_, strict=True) for a in pair]
    )
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in X[:100])
    content = converter.convert()
    model = demur.distill(demur.from_tflite(content), X[1000:3000], y[1000:3000], **QUICK)
    micro, expected = runtime.Interpreter.from_bytes(content), []
    for row in X[3000:3100]:
        micro.set_input(row[None], 0)
        micro.invoke()
        expected.append(micro.get_output(0).item())
    model.export(tmp_path / "model", "tflite-int8,c-int")
    answer = Predictor(tmp_path / "model", "tflite-int8").predict(X[3000:])
    assert model.predict(X[3000:3100]).value == pytest.approx(expected, abs=1e-5)
    assert np.isclose(answer.value[:100], expected).mean() > 0.9  # LiteRT rounds otherwise
    assert y[3000:].between(answer.low, answer.high).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("student", ["mlp", "cart", "xgboost"])
def test_the_other_students_follow_the_teacher_and_cover(run, student, tmp_path):
    teacher = copy.copy(run.teacher)
    teacher.teacher_ = replace(teacher.teacher_, kept=True)  # which spares training the network
    settings = {"student_rows": 6000, "student_epochs": 20, "tree_rounds": 30}
    model = demur.distill(teacher, NEW[:3000], NEW.flow[:3000], student=student, **settings)
    model.export(tmp_path / "model", "onnx,c-int")  # which checks both against the model
    rows = NEW[3000:]
    answer = Predictor(tmp_path / "model", "onnx").predict(rows)
    assert rows.flow.between(answer.low, answer.high).mean() == pytest.approx(0.9, abs=0.04)
    assert np.corrcoef(answer.high - answer.low, noise_of(rows))[0, 1] > 0.85
    assert r2_score(teacher.moments(rows, 300)[1], answer.uncertainty) > 0.6
    if student == "cart":
        why, exact = demur.explain_student(model, rows[:50]), model.predict(rows[:50]).uncertainty
        assert np.exp(why.estimate) == pytest.approx(exact, 1e-4)
        assert why.path(0)[-1].estimate == pytest.approx(why.estimate[0])
        assert f": {exact[0]:.3g}, " in model.rules()


def test_a_window_takes_the_value_of_its_last_reading(tmp_path):
    log = pd.DataFrame({"engine": np.arange(800) // 40, "wear": np.sin(np.arange(800.0))})
    log.assign(left=log.wear * 3).to_csv(tmp_path / "log.csv", index=False)
    settings = DataSettings(target="left", group="engine", window=5)
    rows = load_training_data([tmp_path / "log.csv"], settings, "auto").split.training
    assert rows.values == pytest.approx(3 * rows.features[:, -1], abs=1e-5)


@pytest.mark.parametrize(
    ("groups", "sizes"),
    [(20, [14, 3, 3]), (60, [33, 18, 9]), (100, [56, 29, 15]), (1000, [775, 75, 150])],
)
def test_enough_whole_groups_calibrate_and_the_rest_train(tmp_path, groups, sizes):
    NEW.assign(pump=np.arange(len(NEW)) % groups).to_csv(tmp_path / "t.csv", index=False)
    settings = DataSettings(target="flow", group="pump")
    split = load_training_data([tmp_path / "t.csv"], settings, "auto").split
    assert [len(set(part.numbers % groups)) for part in split.parts] == sizes
    assert sum(map(len, split.parts)) == len(NEW)


@pytest.mark.parametrize("noise", [0.0, 3.0])
def test_the_prior_suits_the_noise_and_all_rows_are_trained_on(noise):
    random = np.random.default_rng(0)
    X = random.normal(size=(2300, 8))
    truth = np.abs(X[:, 0]) + X[:, 1]
    y = truth + noise * random.normal(size=len(X))
    quick = {"hidden": (32,), "epochs": 250, "learning_rate": 0.02}
    teacher = demur.BayesianRegressor(**quick).fit(X[:300], y[:300])
    value, deviation = teacher.predict(X[300:], return_std=True)
    assert np.std(value - truth[300:]) < 0.05 + 0.35 * noise
    assert np.median(deviation) == pytest.approx(noise, rel=0.25, abs=0.1)
    assert len(teacher.seen_) == 300 - 29


def test_two_priors_that_score_alike_do_not_hide_a_better_one(tmp_path, monkeypatch):
    losses = iter([1.0, 1.01, 0.5, 0.0])  # the last is the fit on all rows
    monkeypatch.setattr(RegressionFit, "_judged", lambda fit, _: (fit.task, next(losses), 1.0))
    weights = []

    def noting(*rows, settings, **others):
        weights.append(settings.kl_weight)
        return fit_teacher(*rows, settings=settings, **others)

    monkeypatch.setattr("demur_train.teachers.regression.fit_teacher", noting)
    x = np.linspace(0, 1, 400)
    log = pd.DataFrame({"unit": np.arange(400) % 40, "x": np.sin(99 * x), "y": np.cos(77 * x)})
    log.to_csv(tmp_path / "log.csv", index=False)
    demur.train(tmp_path / "log.csv", "y", tmp_path / "run", group="unit", hidden=(2,), epochs=1)
    assert weights[-1] == max(weights) > weights[1]


def test_the_trend_layer_gives_a_parabola_and_the_last_reading():
    time = np.linspace(-1, 1, 12)
    window = np.column_stack([3 + 2 * time, np.eye(12)[-1]])
    line, spike = values_of(trend_layer(window[None]), window[None], TRENDS)[0].reshape(2, 4)
    assert line == pytest.approx([3, 2 * time.std(), 0, 0], abs=1e-5)
    assert spike[3] == pytest.approx(1 - np.polyval(np.polyfit(time, window[:, 1], 2), 1), abs=1e-5)


def test_a_table_that_is_sorted_by_its_target_is_tested_on_all_of_its_range(tmp_path):
    NEW.sort_values("flow").to_csv(tmp_path / "sorted.csv", index=False)
    split = load_training_data([tmp_path / "sorted.csv"], DataSettings(target="flow"), "auto").split
    assert split.test.values.mean() == pytest.approx(split.training.values.mean(), abs=0.2)


def test_whole_numbers_stay_classes_unless_the_task_says_otherwise(tmp_path):
    NEW.assign(flow=(NEW.flow - OFFSET).round().astype(int)).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    for task, has_classes in (("auto", True), ("regression", False)):
        dataset = load_training_data([path], DataSettings(target="flow", task=task), "auto")
        assert bool(dataset.schema.classes) == has_classes


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (NEW[:50], {}, r"needs 9 rows that training has not seen.*67 rows in all"),
        (NEW[:600], {"coverage": 0.99}, "needs 99 rows"),
        (NEW.assign(flow=2.5), {}, "only the value 2.5"),
        (NEW.assign(flow=NEW.kind), {}, "must hold numbers"),
        (NEW, {"max_error": 0.1}, "--max-error is for classes"),
        (NEW, {"student": "cart", "student_outputs": "top"}, "top is for classes"),
        (NEW, {"class_weights": "balanced"}, "--class-weights is for classes"),
        (NEW, {"unknown": "3"}, "a regression has none"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, rows, settings, message):
    rows.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(demur.DemurError, match=message):
        demur.build(tmp_path / "t.csv", "flow", tmp_path / "run", task="regression", **settings)
