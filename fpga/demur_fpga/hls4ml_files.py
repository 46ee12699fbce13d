"""Writes the sources of an hls4ml project: firmware, input scaling, test bench and README."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from demur_export.fixed_point.ports import grid_threshold, input_format, input_limits
from demur_export.templating import templates
from demur_fpga.hls4ml_firmware import write_firmware
from demur_fpga.hls4ml_layers import Network, port_formats
from demur_runtime.graph import Graph
from demur_runtime.schema import Label, Schema


def write_sources(graph: Graph, schema: Schema, top: str, folder: Path) -> None:
    """Write the project of a fixed-point graph, whose top function is called `top`."""
    network = Network(graph)
    write_firmware(network, top, folder)
    environment = templates("demur_fpga")
    environment.filters.update(cell=_cell)
    context = {
        "top": top,
        "width": graph.encoding.width,
        "columns": _columns(graph, schema),
        "classes": schema.classes,
        "ports": port_formats(graph),
        "precisions": network.precisions,
        "threshold": grid_threshold(graph),
        "macs": sum(graph.macs),
    }
    for template, name in (
        ("encode.h.jinja", f"{top}_encode.h"),
        ("test_bench.cpp.jinja", f"{top}_test.cpp"),
        ("README.md.jinja", "README.md"),
    ):
        text = environment.get_template(template).render(context)
        (folder / name).write_text(text, encoding="utf-8")


def _columns(graph: Graph, schema: Schema) -> list[dict[str, Any]]:
    encoding = graph.encoding
    codes = (input_limits(graph) / input_format(graph).step).astype(int)
    flags = len(encoding.numeric) + np.arange(len(encoding.flagged))
    columns = []
    for index, column in enumerate(schema.columns):
        inputs = np.flatnonzero(encoding.input_columns == index)
        is_flag = np.isin(inputs, flags)
        port = inputs[~is_flag][0]
        columns.append(
            {
                "name": column.name,
                "categories": column.categories,
                # A float32 prints as the shortest text that reads back as itself.
                "low": str(encoding.low[index]),
                "high": str(encoding.high[index]),
                "center": str(encoding.center[index]),
                "gain": str(encoding.gain[index]),
                "low_code": codes[0, port],
                "high_code": codes[1, port],
                "port": port,
                "flag_port": inputs[is_flag][0] if is_flag.any() else -1,
            }
        )
    return columns


def _cell(name: Label) -> str:
    """Text that Markdown shows as it is, on one line of a table."""
    return re.sub(r"[^\w ,=+%/-]|_", lambda match: f"&#{ord(match[0])};", str(name))
