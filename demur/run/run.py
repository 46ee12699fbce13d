"""Runs: building one, opening one, and repeating its steps."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from demur.data.tables.writing import require_writable, writing
from demur.exporting import PartialExportError
from demur.formats import DEFAULT_FORMATS
from demur.run import steps
from demur.run.evaluating import evaluate_run
from demur.run.files import RunFiles
from demur.settings import (
    DistillStep,
    EvaluateSettings,
    ExportStep,
    MembersSettings,
    Settings,
    overridden,
    read_config,
    validated,
)
from demur.storage.folder import changing
from demur.storage.layout import (
    ENTRIES,
    FROM_THE_MODEL,
    REPORT,
    is_run,
    require_outside,
    require_replaceable,
    require_run,
)
from demur_runtime.errors import DemurError
from demur_train.progress import Progress, silent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Place = str | os.PathLike[str]
Step = Callable[[RunFiles, Path, Progress], None]

_MEMBERS_FORMATS = ("onnx", "tflite", "c")


class Run(RunFiles):
    """A run folder, with `teacher`, `model`, `settings`, `config` and `metrics`.

    Each method is the command of the same name, and takes its settings by keyword. Settings
    that are not given stay as they were. A step that fails leaves the folder as it was, except
    that an export keeps the formats that succeeded.
    """

    def distill(self, *, progress: Progress = silent, **settings: Any) -> "Run":
        """Distill a new model. The older one goes, with its exports and figures."""
        return self._repeat(steps.distill, progress, DistillStep, settings, FROM_THE_MODEL)

    def export(
        self,
        to: Sequence[str] | str | None = None,
        *,
        members: int | None = None,
        progress: Progress = silent,
        **settings: Any,
    ) -> "Run":
        """Write and check formats, beside those exported before; or that many sampled members."""
        if members is None:
            changes = settings if to is None else {"to": to, **settings}
            optional = to is None and self.settings.to == DEFAULT_FORMATS
            step = partial(steps.export, optional=optional)
            return self._repeat(step, progress, ExportStep, changes)
        count = validated(MembersSettings, {"members": members}).members or members
        if settings.get("max_luts"):
            raise DemurError(
                "--max-luts trains a model anew, so its members would be no samples of the "
                "teacher; leave it out, and pass fewer --members for less logic"
            )
        usual = ("c-int",) if self.model.graph.quantizations else _MEMBERS_FORMATS
        formats = validated(ExportStep, {"to": usual if to is None else to}).to
        step = partial(steps.export_members, count=count, formats=formats)
        return self._repeat(step, progress, ExportStep, settings)

    def evaluate(
        self, data: Place | None = None, *, progress: Progress = silent, **settings: Any
    ) -> dict[str, Any]:
        """Figures on the test rows, which are saved, or on a file's new rows, which are not."""
        chosen = validated(EvaluateSettings, settings)
        if chosen.predictions is not None:
            require_writable(chosen.predictions, *([] if data is None else [Path(data)]))
            require_outside(chosen.predictions, self.path)
        if data is not None:
            return evaluate_run(self, progress, Path(data), **dict(chosen))
        step = partial(steps.evaluate, **dict(chosen))
        return dict(self._repeat(step, progress).metrics["evaluation"])

    def bench(self, device: str | None = None, *, progress: Progress = silent) -> dict[str, Any]:
        """Time the model against Monte Carlo sampling, or measure its C on an emulated device."""
        if device is not None:
            step = partial(steps.bench_device, device=device)
            return dict(self._repeat(step, progress).metrics["devices"][device])
        return dict(self._repeat(steps.bench, progress).metrics["latency"])

    def report(
        self, out: Place | None = None, *, progress: Progress = silent, **settings: Any
    ) -> Path:
        """Write the run on one page: to `report.html` in the run, or to `out`."""
        inside = self.path / REPORT
        if out is None or Path(out).resolve() == inside.resolve():
            self._repeat(partial(steps.report, **settings), progress)
            return inside
        require_writable(Path(out))
        require_outside(Path(out), self.path)
        with tempfile.TemporaryDirectory() as scratch, writing(Path(out)) as file:
            steps.report(self, Path(scratch), progress, **settings)
            file.write(Path(scratch, REPORT).read_bytes())
        return Path(out)

    def figures(self, **settings: Any) -> "dict[str, Figure]":
        """The report's plots, by name."""
        from demur.report.figures import report_figures

        return report_figures(self, **settings)

    def _repeat(
        self,
        step: Step,
        progress: Progress,
        group: type[BaseModel] | None = None,
        changes: Mapping[str, Any] | None = None,
        replaces: Sequence[str] = (),
    ) -> "Run":
        require_run(self.path)
        incomplete = None
        with changing(self.path, replaces) as staging:
            draft = Run(self.path)  # read afresh, now that no one else can write
            if group and changes:
                draft.settings = draft.settings.changed(group, changes)
            try:
                step(draft, staging, progress)
            except PartialExportError as error:
                incomplete = error
            stale = (self.path / REPORT).exists() and not (staging / REPORT).exists()
            if stale and REPORT not in replaces:
                steps.report(draft, staging, progress)
            draft.write_summaries(staging)
        # A copy: if two objects share one, Python 3.13.0's collector frees values still in use.
        self.__dict__ = dict(draft.__dict__)
        if incomplete:
            raise incomplete
        return self

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def open_run(path: Place) -> Run:
    require_run(Path(path))
    return Run(Path(path))


def train(
    data: Place | Sequence[Place],
    target: str | None = None,
    out: Place = "run",
    *,
    config: Place | None = None,
    force: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Start a run with a trained teacher. Keywords win over the settings in `config`."""
    chosen = _settings(config, target, settings)
    return _start(data, Path(out), chosen, force, progress, whole=False)


def build(
    data: Place | Sequence[Place],
    target: str | None = None,
    out: Place = "run",
    *,
    config: Place | None = None,
    force: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Train, distill, export, evaluate, benchmark and report. Keywords win over `config`."""
    chosen = _settings(config, target, settings)
    return _start(data, Path(out), chosen, force, progress, whole=True)


def _settings(config: Place | None, target: str | None, given: Mapping[str, Any]) -> Settings:
    values = overridden(read_config(Path(config)) if config else {}, given)
    return validated(Settings, values if target is None else {**values, "target": target})


def _start(
    data: Place | Sequence[Place],
    out: Path,
    settings: Settings,
    force: bool,
    progress: Progress,
    whole: bool,
) -> Run:
    require_replaceable(out, force)
    files = [Path(data)] if isinstance(data, str | os.PathLike) else [*map(Path, data)]
    for given in filter(None, (*files, settings.test, *settings.from_)):
        require_outside(given, out)
    draft = Run(out)
    stopped: DemurError | None
    draft.settings = settings
    with changing(out, replaces=ENTRIES) as staging:
        require_replaceable(out, force)  # another command may have finished meanwhile
        steps.train(draft, staging, progress, files, will_export=whole)
        from demur.run.building import finish_build  # Matplotlib is slow to load

        begun: list[str] = []
        try:
            stopped = finish_build(draft, staging, progress, begun.append) if whole else None
        except DemurError as error:
            if is_run(out):  # a part of a run never replaces a run
                raise
            stopped = type(error)(
                f"{error}. The steps before this one are kept: go on with demur {begun[-1]} {out}"
            )
        draft.write_summaries(staging)
    if stopped:
        raise stopped
    return draft
