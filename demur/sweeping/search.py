"""A whole sweep: which trials remain, running them, and what the folder then holds."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from demur.data.loading import load_training_data
from demur.data.tables.writing import replacing
from demur.data.tasks import task_of
from demur.evaluation.tasks import TASKS
from demur.importing import load_network
from demur.importing.network import ImportedNetwork
from demur.importing.network_data import load_network_data
from demur.run.provenance import data_digest, provenance
from demur.settings import DataSettings, ExportStep, Settings
from demur.storage.folder import is_vacant, locked, remove
from demur.sweeping.folds import Folds, make_folds, without_unseen_half
from demur.sweeping.plan import Plan, read_plan
from demur.sweeping.ranking import Standing, ranked, standing, write_config, write_ranking
from demur.sweeping.trial import Job, Outcome
from demur_runtime import __version__
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.records import read_versioned_json, write_versioned_json
from demur_runtime.schema import Schema
from demur_train.progress import Progress, silent
from demur_train.settings.teacher import Network

RECORD, TRIALS, LOGS = "sweep.json", "trials", "tensorboard"
RANKING, PLOT, BEST = "ranking.csv", "trade-offs.svg", "best.toml"


@dataclass(frozen=True)
class Sweep:
    path: Path
    plan: Plan
    standings: list[Standing]  # the best first
    trials: int
    resumed: int  # trials that were found done


@dataclass(frozen=True)
class _Trial:
    candidate: Settings
    seed: int
    fold: int

    @property
    def settings(self) -> Settings:
        return self.candidate.model_copy(update={"seed": self.seed})


def sweep(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    scheduler: str | None = None,
    *,
    progress: Progress = silent,
    **settings: Any,
) -> Sweep:
    """Run the trials of `config` that `out` does not hold yet, and rank all of them."""
    config, out = Path(config), Path(out)
    plan = read_plan(config, settings)
    _require_extras(plan)
    _require_usable(out, config)
    tables = _Tables(plan)
    # A table that cannot be read is no trial's fault.
    _require_metric(plan, tables.of(plan.candidates[0])[0])
    trials = _named_trials(plan)
    out.mkdir(parents=True, exist_ok=True)
    with locked(out, patience=0):
        (out / TRIALS).mkdir(exist_ok=True)
        asked = {
            "config": config.read_text(encoding="utf-8-sig"),
            "sweep": plan.sweep.model_dump(mode="json"),
        }
        _write(out / RECORD, asked | provenance(plan.data, None, ()))
        for name in (RANKING, PLOT, BEST, LOGS):  # they tell of an earlier config
            remove(out / name)
        done = {name: found for name in trials if (found := _recorded(out, name))}
        resumed = len(done)
        progress("Running trials", len(done), len(trials))
        remaining = {name: trial for name, trial in trials.items() if name not in done}
        for name, outcome in _run(remaining, tables, scheduler):
            trial, done[name] = trials[name], outcome
            shown = trial.settings.without_private_folders().model_dump(mode="json")
            described = {"settings": shown, "fold": trial.fold + 1}
            _write(out / TRIALS / f"{name}.json", described | outcome)
            progress("Running trials", len(done), len(trials))
        standings = _rank(plan, trials, done)
        _write_results(plan, standings, out)
    return Sweep(out, plan, standings, len(trials), resumed)


class _Tables:
    """Reads the table once for candidates in a row that read it alike."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._read = functools.lru_cache(maxsize=1)(self._read_afresh)

    def of(self, settings: Settings) -> tuple[Schema, Folds, ImportedNetwork | None]:
        reading = DataSettings(**settings.model_dump(include=set(DataSettings.model_fields)))
        imported = settings.from_, settings.classes
        return self._read(
            reading,
            settings.chosen_network,
            *imported,
            settings.has_guarantee,
            settings.teacher == "laplace",
        )

    def _read_afresh(
        self,
        settings: DataSettings,
        kind: Network,
        networks: tuple[Path, ...],
        classes: tuple[str, ...],
        guaranteed: bool,
        laplace: bool,
    ) -> tuple[Schema, Folds, ImportedNetwork | None]:
        network = load_network(networks, classes, laplace) if networks else None
        if network:
            dataset = load_network_data(network, self.plan.data, settings)
        else:
            dataset = load_training_data(self.plan.data, settings, kind)
        guaranteed |= task_of(dataset.schema.classes).calibrates
        split = without_unseen_half(dataset.split, settings.seed) if guaranteed else dataset.split
        return dataset.schema, make_folds(split, self.plan.sweep.folds, settings.seed), network


def _require_metric(plan: Plan, schema: Schema) -> None:
    metric, task = plan.sweep.metric, TASKS[schema.task]
    if metric not in task.sweep_metrics:
        raise DemurError(
            f"a {schema.task} has no {metric}; choose another metric, such as log_loss"
        )
    if task.teacher_scores is None and not plan.sweep.distill:
        raise DemurError("a regression is judged with its interval; sweep it with distill = true")


def _require_extras(plan: Plan) -> None:
    extras = {"distributed": "sweep"}
    if plan.sweep.tensorboard:
        extras["tensorboard"] = "tensorboard"
    for module, extra in extras.items():
        if find_spec(module) is None:
            raise UnavailableError(
                f"this sweep needs {module}; "
                f'in the source folder of demur, pip install ".[{extra}]"'
            )


def _require_usable(out: Path, config: Path) -> None:
    if config.resolve() in [(out / name).resolve() for name in (RECORD, BEST)]:
        raise DemurError(f"the sweep would overwrite {config}; choose another --out")
    begun = (out / TRIALS).is_dir() and (
        (out / RECORD).is_file() or [*out.glob("[!.]*"), *out.glob(f"{TRIALS}/*")] == [out / TRIALS]
    )
    if not is_vacant(out) and not begun:
        raise DemurError(f"{out} is in use and is not a demur sweep; choose another --out")


def _named_trials(plan: Plan) -> dict[str, _Trial]:
    """A trial's name is a digest of all that its result depends on."""
    digest = functools.cache(data_digest)
    trials = {}
    for candidate in plan.candidates:
        values = candidate.model_dump(exclude={"test", "from_", *ExportStep.model_fields})
        files = [digest(path) for path in (*plan.data, *candidate.from_)]
        basis = [values, files, bool(candidate.test), plan.sweep.folds, plan.sweep.distill]
        for seed in plan.seeds:
            for fold in range(plan.sweep.folds or 1):
                text = json.dumps([__version__, basis, seed, fold], sort_keys=True)
                name = hashlib.sha256(text.encode()).hexdigest()[:16]
                trials[name] = _Trial(candidate, seed, fold)
    return trials


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as unfinished:
        write_versioned_json(unfinished, content)


def _recorded(out: Path, name: str) -> Outcome | None:
    """A trial's outcome, unless it is absent, damaged, or a failure that may not come again."""
    try:
        record = read_versioned_json(out / TRIALS / f"{name}.json", checksummed=True)
    except DemurError:
        return None
    return record if "metrics" in record or record.get("retry") is False else None


def _run(
    trials: Mapping[str, _Trial], tables: _Tables, scheduler: str | None
) -> Iterator[tuple[str, Outcome]]:
    if not trials:
        return
    from demur.sweeping import cluster

    own, unread = tables.plan.sweep, []

    def jobs() -> Iterator[tuple[str, Job]]:
        for name, trial in trials.items():
            try:
                schema, folds, network = tables.of(trial.candidate)
            except DemurError as error:
                unread.append((name, {"error": str(error), "retry": True}))
                continue
            fold = folds.fold(trial.fold)
            yield name, Job(trial.settings, schema, fold, own.distill, network, __version__)

    with cluster.connected(scheduler, own.workers, len(trials)) as client:
        yield from cluster.outcomes(client, jobs())
    yield from unread


def _rank(plan: Plan, trials: Mapping[str, _Trial], done: Mapping[str, Outcome]) -> list[Standing]:
    by_candidate: dict[Settings, dict[str, Outcome]] = {}
    for name, trial in trials.items():
        by_candidate.setdefault(trial.candidate, {})[name] = done[name]
    metric = plan.sweep.metric
    standings = [standing(each, plan.varied, by_candidate[each], metric) for each in by_candidate]
    return ranked(standings, metric)


def _write_results(plan: Plan, standings: list[Standing], out: Path) -> None:
    from demur.sweeping.plot import write_plot

    write_ranking(standings, plan.sweep.metric, out / RANKING)
    placed = [each for each in standings if each.rank]
    if not placed:
        raise DemurError(f"every candidate failed, the first because {standings[0].error}")
    write_config(placed[0].settings, out / BEST)
    write_plot(placed, plan.sweep.metric, out / PLOT)
    if plan.sweep.tensorboard:
        from demur.sweeping.hparams import write_logs

        write_logs(placed, out / LOGS)
