"""The steps of a build. Each adds to a draft of the run, and writes into a staging folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from demur.background import in_background
from demur.budget.least import require_possible
from demur.budget.luts import with_widths_for_luts
from demur.data.loading import load_training_data
from demur.data.tables.rows import early_stopping_half
from demur.estimators.base import estimator_for
from demur.evaluation import latency
from demur.evaluation.tasks import evaluate_model
from demur.exporting import (
    default_formats,
    export_formats,
    reason,
    require_formats,
    require_success,
)
from demur.formats import FORMATS
from demur.importing import load_network
from demur.importing.network_data import load_network_data
from demur.model import distill_by_rule
from demur.run.evaluating import evaluate_run
from demur.run.files import RunFiles
from demur.run.provenance import provenance
from demur.settings import Settings
from demur.storage.layout import MEMBERS, MODEL, REPORT, model_folder
from demur_export.devices import measure_on_device, require_device
from demur_export.job import Outline, ToolError, UnsuitedError
from demur_runtime.graph.members import member_count
from demur_runtime.predictor import Predictor
from demur_runtime.schema import Schema
from demur_train.abstention import Rule
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress
from demur_train.settings.kinds import STUDENTS
from demur_train.teachers.fitting import fit_plain
from demur_train.teachers.recipes import recipe_for


def train(
    draft: RunFiles, staging: Path, progress: Progress, data: Sequence[Path], will_export: bool
) -> None:
    settings = draft.settings
    laplace = settings.teacher == "laplace"
    own = load_network(settings.from_, settings.classes, laplace) if settings.from_ else None
    if own:
        dataset = load_network_data(own, data, settings)
    else:
        dataset = load_training_data(data, settings, settings.chosen_network)
        settings = with_widths_for_luts(settings, dataset.schema)
    draft.config = provenance(data, settings.test, settings.from_)
    draft.settings = settings.without_private_folders()
    draft.split, draft.metrics = dataset.split, {"data": dataset.summary()}
    draft.subgroups = dataset.subgroups
    rule = draft.rule(dataset.schema)  # one that these rows cannot meet is refused before training
    outline = Outline(rule.costs, STUDENTS[settings.student].has_trees)
    outline = replace(outline, is_regression=not dataset.schema.classes)
    formats, optional = settings.to if will_export else (), has_default_formats(settings)
    require_formats(outline, formats, settings, optional)
    if own is None:
        _fit(draft, dataset.schema, rule, progress)
    else:
        rows = dataset.split.training
        progress("Fitting the imported network to the rows", 0, 1)
        labels = rows.targets if rows.labelled else None
        draft.teacher = own.with_schema(dataset.schema, rows.features, settings.seed, labels)
        draft.plain = None
        network = draft.teacher.teacher_  # its operations are now known, before distillation
        outline = replace(outline, nodes=network.central_network, macs=network.macs)
        require_formats(outline, formats, settings, optional)
    draft.write_trained(staging)


def _fit(draft: RunFiles, schema: Schema, rule: Rule, progress: Progress) -> None:
    settings, training = draft.settings, draft.split.training
    stopping = early_stopping_half(draft.split.validation)
    teacher = estimator_for(schema).from_settings(settings, settings.seed)
    untrained, encoding = teacher.untrained(schema, training)
    require_possible(settings, untrained, encoding, rule)

    def plain(progress: Progress) -> Nodes | None:
        if not schema.classes:  # a regression has no confidence to compare with
            return None
        inputs, held_out = encoding.inputs(training.features), encoding.inputs(stopping.features)
        recipe = recipe_for(
            schema,
            encoding,
            inputs,
            training.targets,
            untrained.task,
            settings,
            training.has_few_owners,
        )
        rows = inputs, training.targets, held_out, stopping.targets
        return fit_plain(*rows, seed=settings.seed, progress=progress, **recipe)

    # Loading TensorFlow hides all warnings for a while, so no other thread may be at work.
    import_module("demur_train.training.quiet_tensorflow")
    with in_background(plain, progress, overlap=overlaps(schema)) as trained_plain:
        draft.teacher = teacher.fit_rows(schema, training, stopping, settings.seed, progress)
        draft.metrics["training"], draft.plain = teacher.history_, trained_plain()


def overlaps(schema: Schema) -> bool:
    """Whether steps run side by side. On signals and images, one alone fills the cores."""
    return not schema.spatial_shape


def distill(draft: RunFiles, staging: Path, progress: Progress) -> None:
    teacher, settings = draft.teacher, draft.settings
    rule = draft.rule(teacher.schema_)
    # As beside a build's other thread, since BLAS's last digits depend on its number of threads.
    with threadpool_limits(1 if overlaps(teacher.schema_) else None, "blas"):
        draft.model = distill_by_rule(teacher, rule, settings, settings.seed, progress)
    # Every other figure was measured on the older model.
    kept = {name: draft.metrics[name] for name in ("data", "training") if name in draft.metrics}
    draft.metrics = kept | {"macs": draft.model.macs._asdict()}
    if draft.model.budget:
        draft.metrics["budget"] = draft.model.budget
    draft.model.manifest.write(staging / MODEL)


def has_default_formats(settings: Settings) -> bool:
    """Whether the user named no format, so that one which cannot hold the model is left out."""
    return "to" not in settings.model_fields_set


def export(
    draft: RunFiles,
    staging: Path,
    progress: Progress,
    optional: bool,
    on_one_thread: Callable[[], None] = lambda: None,
) -> None:
    settings, metrics = draft.settings, draft.metrics
    job = draft.model.export_job(settings)
    earlier = None if (staging / MODEL).exists() else draft.path
    names = default_formats(job.graph, settings.has_budget) if optional else settings.to
    exported, failures = export_formats(
        job, names, staging, MODEL, earlier, progress, draft.path, on_one_thread
    )
    left_out = {name: reason(name, error) for name, error in failures.items()}
    if optional and not settings.synthesize:
        # The user asked for no format by name, so neither the model nor the machine is at fault.
        excused = (UnsuitedError, ToolError)
        failures = {name: e for name, e in failures.items() if not isinstance(e, excused)}
    if earlier and not exported:
        require_success(failures, others_kept=False)
    metrics["exports"] = exports = metrics.get("exports", {}) | exported
    left_out = metrics.pop("not_exported", {}) | left_out
    if reasons := {name: why for name, why in left_out.items() if name not in exports}:
        metrics["not_exported"] = reasons
    metrics.pop("devices", None)  # measured on the earlier exports
    # Each project keeps its own figures. Verilog comes last, since its counts are the closest.
    projects = [exports.get(name, {}).get("details", {}).get("fpga", {}) for name in FORMATS]
    if new := [name for name in exported if FORMATS[name].is_fpga]:
        if settings.max_luts:
            figures = _evaluate_design(draft, staging / FORMATS[new[0]].path, progress)
            for name in new:
                exported[name]["details"]["fpga"]["evaluation"] = figures
        budget = settings.budget
        alike = (each for each in projects if {key: each.get(key) for key in budget} == budget)
        metrics["fpga"] = {key: value for each in alike for key, value in each.items()}
    # Synthesis takes minutes, so a later export does it only when asked.
    draft.settings = settings.model_copy(update={"to": tuple(exports), "synthesize": False})
    require_success(failures, others_kept=True)


def _evaluate_design(draft: RunFiles, project: Path, progress: Progress) -> dict[str, Any]:
    """A design that was trained for a budget is a model of its own."""
    from demur_fpga.design import Design

    model, split = replace(draft.model, graph=Design.read(project).graph), draft.split
    return evaluate_model(draft.teacher, model, split.test, progress, unknown=split.unknown)


def export_members(
    draft: RunFiles, staging: Path, progress: Progress, count: int, formats: Sequence[str]
) -> None:
    """Write a fresh folder of members, with its FPGA projects inside it."""
    members = draft.model.members(count, draft.settings.seed)
    # Training for the run's budget would leave no sample of the teacher.
    job = members.export_job(draft.settings.model_copy(update={"max_luts": None}))
    exported, failures = export_formats(
        job, formats, staging / MEMBERS, "", None, progress, draft.path / MEMBERS
    )
    if not exported:
        require_success(failures, others_kept=False)
    for figures in exported.values():
        figures["path"] = f"{MEMBERS}/{figures['path']}"
    draft.metrics["members"] = {"count": member_count(members.graph), "exports": exported}
    draft.settings = draft.settings.model_copy(update={"synthesize": False})
    require_success(failures, others_kept=True)


def evaluate(draft: RunFiles, _: Path, progress: Progress, **options: Any) -> None:
    draft.metrics["evaluation"] = evaluate_run(draft, progress, **options)


def bench_device(draft: RunFiles, _: Path, progress: Progress, device: str) -> None:
    require_device(device)
    progress(f"Emulating {device}", 0, 1)
    folder, rows = model_folder(draft.path), draft.split.validation.features
    draft.metrics.setdefault("devices", {})[device] = measure_on_device(folder, device, rows)


def bench(draft: RunFiles, staging: Path, progress: Progress) -> None:
    graph, rows = draft.model.graph, draft.split.validation.features
    predictor = Predictor((staging if (staging / MODEL).exists() else draft.path) / MODEL)
    draft.metrics["latency"] = latency.benchmark(draft.teacher, graph, predictor, rows, progress)


def report(draft: RunFiles, staging: Path, progress: Progress, **settings: Any) -> None:
    from demur.report.page import write_report  # Matplotlib is slow to load

    write_report(draft, staging / REPORT, progress=progress, **settings)
