"""Has alkaid write a pipelined core, and puts a top module and a test bench around it."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from alkaid.codegen import RTLModel

from demur_fpga.design import Design
from demur_fpga.logic import traced_logic
from demur_fpga.number_format import NumberFormat
from demur_fpga.verilog.simulation import SUFFIXES, word_bits, write_test_words

_DEFAULT_PART = "xcvu13p-flga2577-2-e"
_SHORTEST_STAGE = 1.5  # alkaid's delay of one adder, in about nanoseconds


class Pipeline(NamedTuple):
    latency_cycles: int
    flip_flops: int
    alkaid_luts: int


class _Wire(NamedTuple):
    """Bits of an outer port that meet bits of the core's. The outer field may be wider."""

    port: str
    outer: int  # the lowest bit of each
    inner: int
    bits: int
    above: int  # the bits of the field above these
    below: int
    signed: bool


def write_rtl(design: Design, top: str, folder: Path) -> Pipeline:
    settings, core = design.settings, f"{top}_core"
    logic = traced_logic(design.graph)
    model = RTLModel(
        logic,
        folder,
        prj_name=core,
        flavor=settings.hdl,
        latency_cutoff=max(settings.clock_period, _SHORTEST_STAGE),
        print_latency=False,
        part_name=settings.part or _DEFAULT_PART,
        clock_period=settings.clock_period,
        ternary_fuse=False,  # Yosys maps three-input adders to more logic than two adders
    )
    model.write()
    suffix = SUFFIXES[settings.hdl]
    # alkaid's bindings and scripts are for its bare core.
    for unused in ("sim", "model"):
        shutil.rmtree(folder / unused)
    for pattern in ("metadata.json", "build_*.tcl", f"src/{core}_wrapper.*", "src/*.?dc"):
        for path in folder.glob(pattern):
            path.unlink()

    (inputs,), (outputs,) = model.fsm.inp_signals, model.fsm.out_signals
    fields = [
        (port, index * number.bits, number)
        for port, (number, count) in design.ports.items()
        for index in range(count)
    ]
    pipeline = Pipeline(int(model.latency) + 1, int(model.reg_bits), round(logic.cost))
    context = {
        "top": top,
        "pipeline": pipeline,
        "part": settings.part or _DEFAULT_PART,
        "suffix": suffix,
        "input_wires": _wires(fields[: inputs.size], inputs.precisions),
        "output_wires": _wires(fields[inputs.size :], outputs.precisions),
        "core_bits": (inputs.width, outputs.width),
        "word_bits": word_bits(design),
        "slices": _slices(design),
    }
    design.render(f"rtl/top{suffix}.jinja", folder / f"src/{top}{suffix}", **context)
    design.render(f"rtl/test_bench{suffix}.jinja", folder / f"{top}_test{suffix}", **context)
    design.render("rtl/vivado.tcl.jinja", folder / "vivado.tcl", **context)
    design.render("rtl/README.md.jinja", folder / "README.md", **context)
    write_test_words(design, folder, design.synthetic_rows, with_expected=True)
    return pipeline


def _slices(design: Design) -> list[tuple[str, str, str, int, int]]:
    """Where each port lies in the test bench's words."""
    slices, ports = [], list(design.ports.items())
    for way, word, side in (("in", "row", ports[:2]), ("out", "answer", ports[2:])):
        low = 0
        for port, (number, count) in side:
            slices.append((port, way, word, low, number.bits * count))
            low += number.bits * count
    return slices


def _wires(fields: list[tuple[str, int, NumberFormat]], precisions: Any) -> list[_Wire]:
    """alkaid packs each number into just the bits that it can take."""
    wires, inner = [], 0
    for (port, start, number), (signed, whole, fraction) in zip(fields, precisions, strict=True):
        bits = int(signed + whole + fraction)
        below = number.fraction - int(fraction) if bits else number.bits
        # Where alkaid's bounds are looser than the port's, its extra bits only repeat the sign.
        skipped = max(-below, 0)
        below += skipped
        kept = min(bits - skipped, number.bits - below)
        above = number.bits - below - kept
        wires.append(_Wire(port, start + below, inner + skipped, kept, above, below, bool(signed)))
        inner += bits
    return wires
