"""The steps of a build. Each adds to a draft of the run, and writes into a staging folder."""

from pathlib import Path

from demur import evaluation, latency
from demur.classifier import BayesianClassifier
from demur.exporting import export_formats
from demur.model import distill_rows
from demur.provenance import provenance
from demur.run_files import RunFiles
from demur.run_layout import MODEL
from demur.table.dataset import load_dataset
from demur_runtime.manifest import Manifest
from demur_runtime.predictor import Predictor
from demur_train.progress import Progress


def train(draft: RunFiles, staging: Path, progress: Progress, data: Path) -> None:
    settings = draft.settings
    dataset = load_dataset(data, settings)
    draft.config = provenance(data, settings.test)
    draft.split = split = dataset.split
    draft.teacher = BayesianClassifier.from_settings(settings, settings.seed).fit_rows(
        dataset.schema, split.training, split.validation, settings.seed, progress
    )
    draft.metrics = {"data": dataset.summary(), "training": draft.teacher.history_}
    draft.write_trained(staging)


def distill(draft: RunFiles, staging: Path, progress: Progress) -> None:
    draft.model = distill_rows(draft.teacher, draft.calibration(), draft.settings.seed, progress)
    # Every other figure was measured on the older model.
    kept = {name: draft.metrics[name] for name in ("data", "training") if name in draft.metrics}
    draft.metrics = kept | {"macs": draft.model.macs._asdict()}
    Manifest(draft.model.schema, draft.model.graph).write(staging / MODEL)


def export(draft: RunFiles, staging: Path, progress: Progress) -> None:
    job = draft.model.export_job(draft.settings)
    earlier = None if (staging / MODEL).exists() else draft.path
    exported = export_formats(job, draft.settings.to, staging, MODEL, earlier, progress)
    draft.metrics["exports"] = draft.metrics.get("exports", {}) | exported
    draft.settings = draft.settings.model_copy(update={"to": tuple(draft.metrics["exports"])})


def evaluate(draft: RunFiles, _: Path, progress: Progress) -> None:
    model, rows = draft.model, draft.split.test
    draft.metrics["evaluation"] = evaluation.evaluate(draft.teacher, model, rows, progress)


def bench(draft: RunFiles, staging: Path, progress: Progress) -> None:
    graph, rows = draft.model.graph, draft.split.validation.features
    predictor = Predictor((staging if (staging / MODEL).exists() else draft.path) / MODEL)
    draft.metrics["latency"] = latency.benchmark(draft.teacher, graph, predictor, rows, progress)
