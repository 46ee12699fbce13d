"""What both FPGA formats are made from, and how a simulation of either is checked."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur_export.job import Check, ExportJob
from demur_export.quantization.rows import afforded, spaced_rows, trial_rows
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.tasks import task_of
from demur_export.templating import templates
from demur_fpga.input_header import column_codes
from demur_fpga.number_format import NumberFormat, value_formats
from demur_fpga.ports import (
    Decisions,
    fixed_label_offsets,
    fixed_threshold,
    input_count,
    input_format,
    reference_decisions,
)
from demur_fpga.resources import resources
from demur_fpga.search import search
from demur_fpga.settings import FpgaSettings
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import LOGITS, NOVELTY, SCORES, Graph, Outputs
from demur_runtime.graph.decisions import scores_are_uncertainty
from demur_runtime.records import damaged, read_record, write_record
from demur_runtime.schema import Label, Schema

Simulator = Callable[[Floats], Decisions]

BIT = NumberFormat(1, 0, signed=False)

_RECORD, _ARRAYS = "fixed_point.json", "fixed_point.npz"
_FEWEST_ROWS, _MOST_ROWS = 100, 2000


@dataclass(frozen=True, eq=False)
class Design:
    graph: Graph  # in fixed point
    schema: Schema
    settings: FpgaSettings
    model_id: str = ""  # of the model that it was made from; written into a project, and not read

    @classmethod
    def of(cls, job: ExportJob) -> Self:
        return cls(search(job).graph, job.schema, FpgaSettings.among(job.settings), job.model_id)

    @classmethod
    def read(cls, project: Path) -> Self:
        record = read_record(project / _RECORD, project / _ARRAYS)
        try:
            return cls(record["graph"], record["schema"], FpgaSettings(**record["settings"]))
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(project / _RECORD, "its settings are malformed") from error

    def write(self, project: Path, top: str) -> None:
        """Store the design, with the C that scales its inputs."""
        settings = self.settings.model_dump(mode="json")
        record = {"graph": self.graph, "schema": self.schema, "settings": settings}
        write_record(project / _RECORD, project / _ARRAYS, record)
        marks = np.array(self.graph.encoding.marks, np.float32)
        self.render("encode.h.jinja", project / f"{top}_encode.h", top=top, marks=marks)

    @cached_property
    def ports(self) -> dict[str, tuple[NumberFormat, int]]:
        """The format and count of each, in order: two inputs, then the outputs."""
        formats, shapes = value_formats(self.graph), self.graph.shapes
        return {
            "encoded": (input_format(self.graph), input_count(self.graph)),
            "stray": (BIT, 1),
            "label": (NumberFormat.spanning(0, shapes[LOGITS][0] - 1, 0), 1),
            "logits": (formats[LOGITS], shapes[LOGITS][0]),
            "scores": (formats[SCORES], shapes[SCORES][0]),
            "abstain": (BIT, 1),
            **({"novelty": (formats[NOVELTY], 1)} if self.graph.has_novelty else {}),
        }

    @cached_property
    def synthetic_rows(self) -> Floats:
        """For the test bench, which must hold no row of the user's data."""
        encoding = self.graph.encoding
        return np.concatenate([ordinary_rows(encoding, 32), edge_rows(encoding, 4)])

    def render(self, template: str, path: Path, **context: Any) -> None:
        environment = templates("demur_fpga")
        environment.filters.update(cell=_cell)
        text = environment.get_template(template).render(
            ports=self.ports,
            model_id=self.model_id,
            settings=self.settings,
            schema=self.schema,
            encoding=self.graph.encoding,
            quantity=self.graph.quantity,
            codes=column_codes(self.graph),
            threshold=fixed_threshold(self.graph),
            label_offsets=fixed_label_offsets(self.graph).tolist(),
            scores_are_uncertainty=scores_are_uncertainty(self.graph),
            **context,
        )
        path.write_text(text, encoding="utf-8")

    def details(self, job: ExportJob) -> dict[str, Any]:
        """The distance from float on held-out rows, and the estimate of logic."""
        rows = spaced_rows(job.held_out, max(afforded(self.graph, 50_000), 2000))
        reached = task_of(job.graph).distance(self.graph.run(rows), job.graph.run(rows))
        figures = resources(self.graph, job.graph, self.settings.clock_period)
        if self.settings.max_luts:
            figures |= self.settings.budget | {"curve": search(job).curve}
        return asdict(reached) | {"fpga": figures}

    def check(
        self,
        job: ExportJob,
        runtime: str,
        start: Callable[[], Simulator],
        affordable_rows: int,
        details: dict[str, Any],
    ) -> Check:
        """Simulate held-out, far and edge-case rows, and require each bit of the reference."""
        try:
            simulate = start()
        except UnavailableError as error:
            return Check(runtime, not_run=str(error), details=details)
        count = min(max(affordable_rows, _FEWEST_ROWS), _MOST_ROWS)
        rows = np.concatenate([trial_rows(job, count), self.synthetic_rows])
        expected = reference_decisions(self.graph, rows)
        for port, got, wanted in zip(Decisions._fields, simulate(rows), expected, strict=True):
            differs = np.column_stack([np.not_equal(got, wanted)]).any(axis=1)
            if differs.any():
                raise DemurError(
                    f'the {runtime} differs from the fixed-point reference in "{port}", on '
                    f"{differs.sum()} of {len(rows)} rows; report this as a bug, and export "
                    "other formats"
                )
        return Check(runtime, rows=len(rows), largest_error=0.0, details=details)

    def decisions_in(self, numbers: ArrayLike, rows: int) -> Decisions:
        """From the numbers of each row's output ports, in order."""
        _, _, *counts = (count for _, count in self.ports.values())
        table = np.reshape(numbers, (rows, sum(counts)))
        label, logits, scores, abstain, novelty = np.hsplit(table, np.cumsum(counts[:4]))
        return Decisions(label[:, 0].astype(int), logits, scores, abstain[:, 0] != 0, novelty)

    def backend(self, simulate: Simulator) -> Callable[[Floats], Outputs]:
        columns = self.graph.encoding.size

        def answer(features: Floats) -> Outputs:
            if features.shape[1:] != (columns,):
                raise DemurError(
                    f"the features have the shape {features.shape}; pass rows × {columns} columns"
                )
            return simulate(features.astype(np.float32)).outputs(self.graph)

        return answer


def _cell(name: Label) -> str:
    """Text that Markdown shows as it is, on one line of a table."""
    return re.sub(r"[^\w ,=+%/-]|_", lambda match: f"&#{ord(match[0])};", str(name))
