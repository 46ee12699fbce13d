import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import demur
import synthetic
from demur import DemurError
from demur.cli import main
from demur.data.tables.dataset import load_dataset
from demur.data.tables.rows import Rows, Split, unseen_half
from demur.settings import Settings, read_config, validated
from demur.sweeping import cluster
from demur.sweeping.folds import make_folds
from demur.sweeping.plan import read_plan
from demur.sweeping.ranking import ranked, standing

QUICK = {"target": "state", "epochs": 4, "student_rows": 1000, "student_epochs": 1}


def config_in(folder, **values):
    (path := folder / "config.json").write_text(json.dumps({"data": "machines.csv"} | values))
    return path


def plan_of(folder, **values):
    return read_plan(config_in(folder, **values), {})


def test_a_grid_holds_each_combination_once(tmp_path):
    plan = plan_of(
        tmp_path,
        hidden=[[8], [16, 8]],
        teacher=["vi", "dropout"],
        dropout=[0.2, 0.5],
        drop=["a", "b"],
        seed=[3, 4],
    )
    assert plan.data == (tmp_path / "machines.csv",) and plan.seeds == (3, 4)
    assert {(each.drop, each.seed) for each in plan.candidates} == {(("a", "b"), 3)}
    kinds = [("vi", 0.1), ("dropout", 0.2), ("dropout", 0.5)]
    expected = [(hidden, *kind) for hidden in [(8,), (16, 8)] for kind in kinds]
    assert [(each.hidden, each.teacher, each.dropout) for each in plan.candidates] == expected


def test_a_list_of_dropout_rates_alone_sweeps_dropout_teachers(tmp_path):
    plan = plan_of(tmp_path, dropout=[0.1, 0.3])
    assert [each.teacher for each in plan.candidates] == ["dropout", "dropout"]


def test_random_search_covers_its_ranges_and_more_draws_keep_the_earlier(tmp_path):
    ranges = {
        "learning_rate": {"low": 1e-4, "high": 1.0, "log": True},
        "epochs": {"low": 1, "high": 3},
    }
    few, many = (plan_of(tmp_path, draws=count, **ranges).candidates for count in (5, 200))
    assert many[:5] == few and len(many) == 200
    assert {each.epochs for each in many} == {1, 2, 3}
    assert 0.4 < np.mean([each.learning_rate < 0.01 for each in many]) < 0.6


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hiden": [8]}, 'did you mean "hidden"'),
        ({"data": []}, "names no table"),
        ({"epochs": [1, 0]}, "--epochs 0"),
        ({"epochs": []}, "empty list"),
        ({"dropout": {"low": 0.1, "high": 0.5}}, "add draws"),
        ({"dropout": {"low": 0.5}, "draws": 3}, "is no range"),
        ({"name": ["a", "b"]}, "trials export nothing"),
        ({"student": ["head", "cart"], "distill": False}, "no effect without distilling"),
        ({"epochs": [*range(1, 1000)], "patience": [*range(1, 1000)]}, "998,001 trials"),
    ],
)
def test_a_wrong_config_is_refused_before_any_trial(tmp_path, values, message):
    with pytest.raises(DemurError, match=message):
        demur.sweep(config_in(tmp_path, **values), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_not_a_sweep_is_left_alone(tmp_path):
    with pytest.raises(DemurError, match="is not a demur sweep"):
        demur.sweep(config_in(tmp_path), tmp_path)


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_judge_each_row_once_and_hold_no_test_row(grouped):
    numbers = np.arange(300)
    rows = Rows(numbers[:, None].astype("f4"), numbers // 3 % 2, numbers // 3 if grouped else None)
    split = Split(*map(rows.take, np.split(numbers, [210, 255])))
    folds, judged = make_folds(split, 3, seed=0), []
    for fold in map(folds.fold, range(3)):
        parts = [each.features[:, 0] for each in (*fold.split.parts, fold.judged)]
        assert sorted(np.concatenate(parts)) == [*range(255)]
        assert not grouped or sum(len(set(part // 3)) for part in parts) == 85
        judged.extend(parts[-1])
    assert sorted(judged) == [*range(255)]
    assert make_folds(split, None, 0).fold(0).judged.features[:, 0].tolist() == [*range(210, 255)]


@pytest.mark.parametrize("folds", [{}, {"folds": 3}])
def test_no_trial_meets_the_rows_that_will_test_a_guarantee(table, tmp_path, monkeypatch, folds):
    met = set()

    def outcomes(_, jobs):
        for name, job in jobs:
            for rows in (*job.fold.split.parts, job.fold.judged):
                met.update(rows.fingerprints())
            yield name, {"error": "not run"}

    monkeypatch.setattr(cluster, "connected", lambda *_: ExitStack())
    monkeypatch.setattr(cluster, "outcomes", outcomes)
    config = config_in(tmp_path, data=str(table), target="state", max_error=0.1, **folds)
    with pytest.raises(DemurError, match="not run"):
        demur.sweep(config, tmp_path / "out")
    split = load_dataset(table, Settings(target="state")).split
    assert met >= set(split.training.fingerprints())
    assert not met & set(unseen_half(split.validation).fingerprints())


def test_the_ranking_follows_means_and_marks_what_nothing_beats_in_both():
    def candidate(cost, *accuracies):
        trials = [
            {"metrics": {"accuracy": a, "cost": cost}} if a else {"error": "no"} for a in accuracies
        ]
        return standing(Settings(), [], dict(enumerate(trials)), "accuracy")

    given = [(10, 0.99, None), (20, 0.6, 0.8), (90, 0.9), (50, 0.9), (30, 0.6), (5, 0.5)]
    found = ranked([candidate(*each) for each in given], "accuracy")
    assert [(each.rank, each.metrics.get("cost"), each.best_trade_off) for each in found] == [
        (1, 50, True),
        (2, 90, False),
        (3, 20, True),
        (4, 30, False),
        (5, 5, True),
        (None, None, False),
    ]
    assert found[2].spread == pytest.approx(0.02**0.5)


def test_the_local_cluster_listens_on_loopback_alone():
    with cluster.connected(None, workers=1, jobs=1) as client:
        client.wait_for_workers(1)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler's address and two workers, as a user would start them, in a folder apart."""
    (home := tmp_path / "cluster").mkdir()
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [Path(sys.executable).with_name("dask"), *arguments, *loopback]
            process = subprocess.Popen(
                [*command, "--scheduler-file", "address.json"],
                cwd=home,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(home)},
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(scheduler_file=str(home / "address.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


def test_a_sweep_outlives_a_worker_a_failed_trial_and_an_interruption(tmp_path, scheduler):
    client, workers = scheduler
    address, out = client.scheduler.address, tmp_path / "out"
    synthetic.machines(600).to_csv(tmp_path / "machines.csv", index=False)
    # One weight for each of two classes fails, since there are three.
    axes = {"hidden": [[1], [24]], "class_weights": [[], [1, 2]], "seed": [0, 1]}
    config = config_in(tmp_path, **QUICK, **axes, learning_rate=0.03, tensorboard=True)

    def kill_a_busy_worker_and_later_stop(stage, done, total):
        if done == 1:
            tasks = client.processing()
            pid = client.run(os.getpid)[max(tasks, key=lambda worker: len(tasks[worker]))]
            next(worker for worker in workers if worker.pid == pid).kill()
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        demur.sweep(config, out, address, progress=kill_a_busy_worker_and_later_stop)
    assert sorted(worker.poll() is None for worker in workers) == [False, True]
    damaged, *kept = sorted((out / "trials").iterdir())
    damaged.write_text("{")
    before = [path.stat().st_mtime_ns for path in kept]

    result = CliRunner().invoke(main, ["sweep", str(config), "--out", out, "--scheduler", address])
    assert "4 candidates in 8 trials, 4 done before" in result.stdout, result.output
    assert [path.stat().st_mtime_ns for path in kept] == before
    ranking = pd.read_csv(out / "ranking.csv")
    assert ranking.hidden[:2].tolist() == [24, 1] and ranking.best_trade_off.tolist() == [
        1,
        1,
        0,
        0,
    ]
    assert ranking.error[2:].str.contains("2 values for 3 classes").all()
    best = [json.loads((out / f"trials/{n}.json").read_text()) for n in ranking.trials[0].split()]
    assert [each["settings"]["seed"] for each in best] == [0, 1]
    losses = [each["metrics"]["log_loss"] for each in best]
    assert losses[0] != losses[1] and ranking.log_loss[0] == pytest.approx(
        np.mean(losses), abs=1e-6
    )
    assert "best trade-off" in (out / "trade-offs.svg").read_text()

    events = EventAccumulator(str(out / "tensorboard" / ranking.trials[0].split()[0])).Reload()
    (start,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(start).hparams["hidden"].string_value == "24"
    assert events.Scalars("log_loss")[0].value == pytest.approx(np.mean(losses))

    # The best config builds the model that its first trial judged, on that build's validation rows.
    assert validated(Settings, read_config(out / "best.toml")).hidden == (24,)
    run = demur.train(tmp_path / "machines.csv", out=tmp_path / "run", config=out / "best.toml")
    rows = run.distill().split.validation
    of_truth = run.model.graph.run(rows.features).probability[np.arange(len(rows)), rows.labels]
    assert -np.log(of_truth).mean() == pytest.approx(losses[0], abs=1e-3)
