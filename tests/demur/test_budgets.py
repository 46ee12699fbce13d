import re

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

import demur
import synthetic
from demur.budget.sizes import largest, smaller_classifiers
from demur.settings import DistillStep, validated
from demur.wording import budget_in_words
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
from demur_train.networks.architecture import random_network

SHORT = {"student_rows": 4000, "student_epochs": 20}
needs_device = synthetic.needs("cc", "arm-none-eabi-gcc", "qemu-system-arm")


@pytest.fixture(autouse=True)
def short_novelty(monkeypatch):
    monkeypatch.setattr("demur_train.novelty.training._STEPS", 200)


@pytest.mark.parametrize(
    ("text", "amount"), [("64k", 64_000), ("1.5M", 1_500_000), ("32 kB", 32_000), ("900", 900)]
)
def test_k_is_a_thousand(text, amount):
    assert validated(DistillStep, {"max_flash": text}).max_flash == amount


@pytest.mark.parametrize("text", ["64KiB", "-3k", "k", "1e400", ""])
def test_another_amount_is_refused_with_the_forms_that_work(text):
    with pytest.raises(DemurError, match=r"--max-ram .*such as 64000, 64k"):
        validated(DistillStep, {"max_ram": text})


@pytest.mark.parametrize("most", [700, 1500, 4000])
def test_each_kind_of_shape_nearly_fills_a_count_of_weights(most):
    def weights(size):
        sides = [100, *[size.rank] * bool(size.rank), *size.widths, 4]
        return np.dot(sides[:-1], sides[1:])

    kinds = smaller_classifiers(random_network([100, 60, 40, 4], np.random.default_rng(0)))
    sizes = [largest(kind, lambda size: weights(size) <= most) for kind in kinds]
    assert len(set(sizes)) == 3
    assert all(0.7 * most < weights(size) <= most for size in sizes)
    assert largest(kinds[0], lambda size: weights(size) <= 100) is None


@needs_device
def test_the_least_that_a_refusal_names_is_met_as_bench_measures_it(
    table, run, tmp_path, monkeypatch
):
    with (
        monkeypatch.context() as patch,
        pytest.raises(DemurError, match="budget is 2,000") as error,
    ):
        patch.setattr(
            "demur.estimators.base.fit_teacher", None
        )  # the refusal comes before any training
        demur.build(table, "state", tmp_path / "refused", max_flash="2k")
    assert not (tmp_path / "refused").exists()
    least = re.search(r"pass --max-flash (\S+) or more", str(error.value))[1]
    demur.open_run(run).distill(max_flash=least, **SHORT)
    opened = demur.open_run(run).export()
    budget, measured = opened.metrics["budget"], opened.bench("cortex-m4")["c-int"]
    limit = opened.settings.max_flash
    assert measured["flash_bytes"] == budget["flash_bytes"] <= limit
    assert budget["unconstrained"]["flash_bytes"] > limit
    rows = opened.split.validation
    right = opened.model.graph.run(rows.features).probability.argmax(axis=1) == rows.labels
    assert budget["accuracy"] == pytest.approx(right.mean(), abs=0.01)
    assert budget["accuracy"] > budget["unconstrained"]["accuracy"] - 0.1
    assert f"is {budget['accuracy']:.1%}, against" in budget_in_words(budget)["Budget"]


def test_without_the_tools_a_model_that_fits_is_unchanged_and_its_cost_an_estimate(
    built, no_compiler
):
    rows = synthetic.machines(400).drop(columns="state")
    free, fitted = (demur.distill(built.teacher, rows, max_ram=n, **SHORT) for n in (0, "64k"))
    assert fitted.model_id == free.model_id and free.budget is None
    words = budget_in_words(fitted.budget)
    assert "ESTIMATED" in words["Device"] and "arm-none-eabi-gcc" in words["Device"]
    assert "cost no accuracy" in words["Budget"]


@needs_device
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_imported_network_keeps_its_weights_and_its_heads_shrink():
    X = np.random.default_rng(0).normal(size=(600, 30)).astype(np.float32)
    network = MLPClassifier((64,), max_iter=60, random_state=0).fit(X, X[:, :3].argmax(axis=1))
    teacher = demur.from_sklearn(network)
    with pytest.raises(DemurError, match=r"keeps its weights.*--max-instructions \d+") as error:
        demur.distill(teacher, X, max_instructions=2000, **SHORT)
    least = int(re.search(r"--max-instructions (\d+)", str(error.value))[1])
    model = demur.distill(teacher, X, max_instructions=least, **SHORT)
    assert model.budget["instructions"] <= least < model.budget["unconstrained"]["instructions"]
    assert [node.macs for node in model.graph.nodes_for(LOGITS)] == [30 * 64, 64 * 3]
    np.testing.assert_allclose(model.predict(X).probability, network.predict_proba(X), atol=1e-4)


def test_a_convolutional_classifier_loses_channels_and_still_tells_tempos_apart(no_compiler):
    random = np.random.default_rng(0)
    y = random.integers(2, size=500)
    waves = np.sin(np.arange(32) * (0.3 + 0.9 * y[:, None]) + random.uniform(0, 7, (500, 1)))
    X = (waves + 0.2 * random.normal(size=waves.shape))[..., None].astype(np.float32)
    teacher = demur.BayesianClassifier("dropout", epochs=8, augment=False).fit(X, y)
    model = demur.distill(teacher, X, y, max_flash="9k", student_rows=1000, student_epochs=10)
    assert model.budget["flash_bytes"] <= 9000 < model.budget["unconstrained"]["flash_bytes"]
    assert model.macs.classifier < teacher.teacher_.macs / 2
    assert model.budget["accuracy"] > 0.9
