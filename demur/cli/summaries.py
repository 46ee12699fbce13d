"""What each command shows of its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from demur.cli.terminal import plain_console, plain_table, show_lines
from demur.data.tables.labels import looks_like_a_quantity
from demur.evaluation.findings import Finding
from demur.evaluation.tasks import TASKS
from demur.evaluation.text import Block, TextTable
from demur.wording import (
    NOT_GIVEN,
    RUNTIME_NAMES,
    Figures,
    budget_in_words,
    export_size,
    printable,
    processor,
    rule_in_words,
    some_of,
    target_in_words,
    three_digits,
)
from demur_runtime.schema import Schema

if TYPE_CHECKING:
    from demur.data.patients.framing import Framed
    from demur.settings import Settings

_SYNTHESISED = {"luts": "{:,} LUTs", "flip_flops": "{:,} flip-flops", "megahertz": "{:.0f} MHz"}


def show_data(data: Figures, is_imported: bool) -> None:
    rows = ", ".join(
        f"{data[f'{part}_rows']:,} {part}" for part in ("training", "validation", "test")
    )
    kind = target_in_words(data["classes"])
    count, shape = len(data["columns"]), data.get("spatial_shape")
    inputs = f"{count:,} {'channel' if shape else 'column'}{'' if count == 1 else 's'}"
    lines = {"Data": f'{inputs}, {kind} in "{data["target"]}"', "Rows": rows}
    if looks_like_a_quantity(data["classes"]) and not is_imported:
        lines["Data"] += "; if these are amounts, pass --task regression"
    if shape:
        size = " × ".join(map(str, [*shape, count]))
        every = "reading" if data["hop"] == 1 else f"{data['hop']} readings"
        hop = f", one every {every}" if data["hop"] else ""
        lines["Shape"] = f"each row is {'an image' if shape[1:] else 'a window'} of {size}{hop}"
    if data.get("split_reason"):
        lines["Split"] = data["split_reason"]
    if data["unlabelled_rows"] and not data.get("hop"):  # a log's split counts such windows
        lines["Skipped"] = f"{data['unlabelled_rows']:,} rows with no label"
    show_lines(lines | _left_out(data["left_out"]))


def show_framed(framed: "Framed", out: Path) -> None:
    from demur.data.patients.framing import windows_file

    table, windows = framed.table, framed.windows
    positive = int(table.label.sum())
    stays = f"{framed.framed_stays:,} of {framed.stays:,} give rows"
    stays += f", from {table.patient.nunique():,} patients"
    if framed.unlabelled_stays:
        stays += f"; {framed.unlabelled_stays:,} with no label left out"
    if framed.early_onsets:
        stays += f"; {framed.early_onsets:,} with an onset give no positive row"
    lines = {
        "Stays": stays,
        "Rows": f"{len(table) - positive:,} negative, {positive:,} positive",
        "Features": f"{len(windows.names)}, from {len(windows.signals)} signals",
        "Static": some_of([column.name for column in windows.statics]) or "none",
        **_left_out(framed.left_out),
        "Files": f"{out}, and {windows_file(out)} for a device",
    }
    show_lines(lines)


def _left_out(columns: Mapping[str, str]) -> dict[str, str]:
    reasons: dict[str, list[str]] = {}
    for name, why in columns.items():
        reasons.setdefault(why, []).append(name)
    text = "; ".join(f"{some_of(names)} ({why})" for why, names in reasons.items())
    return {"Left out": text} if text else {}


def show_cost(metrics: Figures) -> None:
    macs = metrics["macs"]
    share = macs["student"] / macs["classifier"]
    student = f"{share:.1%} more in the student" if share else "and trees in the student"
    show_lines({"Cost": f"{macs['classifier']:,} multiply-adds in the classifier, {student}"})
    if "budget" in metrics:
        show_lines(budget_in_words(metrics["budget"]))


def show_evaluation(figures: Figures, settings: "Settings", schema: Schema) -> None:
    fidelity = "cannot be measured on these rows"
    if figures["fidelity"] is not None:
        fidelity = f"{figures['fidelity']:.3f}"
    if figures["samples_worth"] is not None:
        fidelity += f", worth about {figures['samples_worth']} Monte Carlo samples"
    if left_out := figures["training_rows_left_out"]:
        show_lines({"Left out": f"{left_out:,} rows that served to train this run"})
    rule = rule_in_words(figures["rule"], settings, figures["rule_covers"])
    _show_blocks(TASKS[schema.task].summary(figures, schema.classes, rule, fidelity))


def show_details(figures: Figures, schema: Schema) -> None:
    _show_blocks(TASKS[schema.task].details(figures, schema.classes))


def _show_blocks(blocks: Sequence[Block]) -> None:
    """A blank line stands before each table, and between a table and lines that follow it."""
    for before, block in zip([None, *blocks], blocks, strict=False):
        if isinstance(block, TextTable):
            table = plain_table(*map(printable, block.header))
            for row in block.rows:
                table.add_row(*map(printable, row))
            plain_console().print("", table)
            continue
        if isinstance(before, TextTable):
            plain_console().print()
        show_lines(block)


def show_findings(findings: Sequence[Finding]) -> None:
    if findings:
        plain_console().print()
    for finding in findings:
        show_lines({"Attention": f"{finding.title}. {finding.text}"})


def show_latency(figures: Figures, in_full: bool) -> None:
    """Medians for one row, and `in_full` also batches and 99th percentiles."""
    if not (figures["runtimes"] or figures["not_run"]):  # an imported int8 network
        time = three_digits(figures["predictor"]["median_us"])
        show_lines({"One row": f"{time} µs through Predictor, on {processor(figures)}"})
        return
    sizes = {"one_row": "One row, µs"}
    if in_full:
        sizes["batch"] = f"A row of {figures['batch_rows']}, µs"

    def cell(times: Figures) -> str:
        return three_digits(times["median_us"]) + (
            f" ({three_digits(times['p99_us'])})" if in_full else ""
        )

    for size, title in sizes.items():
        sampled = (f"{count} members" for count in figures["members"])
        table = plain_table(title, "Model", *sampled, f"Against {figures['members'][-1]}")
        for runtime, graphs in figures["runtimes"].items():
            times = [graph[size] for graph in graphs.values()]
            gain = times[-1]["median_us"] / times[0]["median_us"]
            table.add_row(RUNTIME_NAMES[runtime], *map(cell, times), f"{gain:.0f}x")
        if size == "one_row" and "predictor" in figures:
            table.add_row(f"Predictor ({figures['predictor_backend']})", cell(figures["predictor"]))
        plain_console().print("", table)
    medians = "Medians, with 99th percentiles in brackets," if in_full else "Medians"
    plain_console().print(printable(f"{medians} on one thread of {processor(figures)}."))
    for runtime, why in figures["not_run"].items():
        plain_console().print(f"{RUNTIME_NAMES[runtime]} was not timed: {why}")


def show_device(figures: Figures, device: str, run: Path) -> None:
    headings = "Input", "Instructions a row", "At worst", "Cycles, modelled", "Flash", "RAM"
    table = plain_table(f"Emulated {device}", *headings)
    for name, used in figures.items():
        for each in filter(None, (used, used.get("direct"))):
            counts = (each.get(key) for key in ("instructions", "worst_instructions", "cycles"))
            sizes = (decimal(each[key]) for key in ("flash_bytes", "ram_bytes"))
            table.add_row(name, each["input"], *(f"{n:,}" if n else "" for n in counts), *sizes)
    plain_console().print(table)
    name, used = list(figures.items())[-1]
    if layers := used.get("layers"):
        table = plain_table(f"{name}, one row", "Instructions", "Cycles, modelled", "Share")
        cycles = sum(layer["cycles"] for layer in layers)
        for layer in layers:
            both = f"{layer['instructions']:,}", f"{layer['cycles']:,}"
            table.add_row(layer["name"], *both, f"{layer['cycles'] / cycles:.1%}")
        plain_console().print("", table)
    if "c-int" not in figures:
        plain_console().print(f"\nFor integer C as well: demur export {run} --to c-int")


def show_fpga(figures: Figures) -> None:
    lines = {
        "FPGA": f"about {figures['luts']:,} LUTs ({figures['classifier_luts']:,} for the "
        f"classifier alone), {figures['flip_flops']:,} flip-flops and "
        f"{figures['latency_cycles']} cycles, by estimate"
    }
    if tested := figures.get("evaluation"):
        fidelity = NOT_GIVEN if tested["fidelity"] is None else f"{tested['fidelity']:.3f}"
        scores = tested["model"]
        quality = "RMSE is {rmse:.4g}" if "rmse" in scores else "accuracy is {accuracy:.1%}"
        lines["Budget"] = (
            f"trained for {figures['max_luts']:,} LUTs; on test rows its {quality.format(**scores)}"
            f" and its fidelity {fidelity}, and it abstains on {scores['abstain_rate']:.1%}"
        )
    elif "max_luts" not in figures:
        lines["FPGA"] += "; for far less logic at a small cost in accuracy, pass --max-luts"
    if report := figures.get("synthesis"):
        counts = [text.format(report[key]) for key, text in _SYNTHESISED.items() if key in report]
        lines["Synthesis"] = f"{', '.join(counts) or 'in metrics.json'}, by {report['tool']}"
    plain_console().print()
    show_lines(lines)


def show_exports(metrics: Figures, run: Path) -> None:
    exports = metrics["exports"]
    table = plain_table("Export", "Size")
    table.add_column("Check")
    for export in exports.values():
        table.add_row(str(run / export["path"]), export_size(export), _check(export))
    plain_console().print("", table)
    plain_console().print("A check runs the export, and compares its outputs with demur's own.")
    if "c-int" in exports and not metrics.keys() & {"budget", "devices"}:
        hint = f"For flash and RAM on a chip: demur bench {run} --device cortex-m4"
        plain_console().print(printable(hint))


def _check(export: Figures) -> str:
    if export["not_run"]:
        return f"NOT CHECKED: {export['not_run']}"
    error = export["largest_error"]
    agreement = f"within {error:.1g}" if error else "exact"
    if error and export["path"].endswith(("int8.tflite", "int16.tflite")):
        agreement += ", as it rounds unlike TFLite Micro"
    if "same_class" in export["details"]:
        agreement += f"; rounding keeps {export['details']['same_class']:.1%} of labels"
    if "added_error" in export["details"]:
        agreement += f"; its own interval, {export['details']['width_ratio']:.2f} times as wide"
    micro = export["details"].get("tflite_micro", {})
    if "arena_bytes" in micro and "not_run" not in micro:
        agreement += f"; TFLite Micro arena {decimal(micro['arena_bytes'])}"
    elif "not_written" in micro:
        agreement += f"; not for TFLite Micro: {micro['not_written']}"
    return f"{export['runtime']}: {agreement}"
