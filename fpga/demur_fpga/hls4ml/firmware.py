"""Has hls4ml write a design's firmware and build scripts, and adds the test bench and README."""

import copy
import io
import json
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from hls4ml.backends import get_backend
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer, register_layer

from demur_fpga.design import Design
from demur_fpga.hls4ml.backends import HLS_BACKENDS
from demur_fpga.hls4ml.conifer_trees import conifer_header
from demur_fpga.hls4ml.layers import KERNEL, Network

_KERNELS = Path(__file__).parents[1] / "templates" / "hls" / "demur_kernels.h"
_TREES, _STREAMS = "demur_trees.h", "demur_streams.h"


class DemurKernel(Layer):  # type: ignore[misc]
    """Calls `demur::function<source widths...>(sources..., constants..., results...)`."""

    def initialize(self) -> None:
        sources = [self.get_input_variable(name) for name in self.inputs]
        shape = [self.get_attr("n_out") or sources[0].size()]
        for place, name in enumerate(self.outputs):
            self.add_output_variable(shape, name, self.get_attr("variable") + "_too" * place)
        for name, values in self.get_attr("constants").items():
            self.add_weights_variable(name, data=values)


register_layer(KERNEL, DemurKernel)


def write_firmware(design: Design, top: str, folder: Path) -> Network:
    network, settings = Network(design), design.settings
    config = _config(design, network, top, folder)
    with redirect_stdout(io.StringIO()):  # hls4ml reports each step
        model = ModelGraph.from_layer_list(config, network.layers, network.inputs, network.outputs)
        headers = [_KERNELS.name, *([_TREES] if network.forests else [])]
        kernels = _call_kernels(model, headers, streams=settings.io_type == "stream")
        writer = copy.copy(model.config.backend.writer)
        writer.write_yml = _write_config
        writer.write_hls(model)

    firmware, backend = folder / "firmware", HLS_BACKENDS[settings.hls_backend]
    shutil.copyfile(_KERNELS, firmware / _KERNELS.name)
    if network.forests:
        shutil.copyfile(conifer_header(), firmware / "BDT.h")
        design.render(f"hls/{_TREES}.jinja", firmware / _TREES, forests=network.forests)
    if settings.io_type == "stream":
        design.render(
            f"hls/{_STREAMS}.jinja", firmware / _STREAMS, headers=headers, kernels=kernels
        )
    if (steps := folder / "build_opt.tcl").exists():
        # As hls4ml's own build does: co-simulation takes far longer than synthesis.
        steps.write_text(re.sub(r"(cosim|validation)( +)1", r"\1\g<2>0", steps.read_text()))
    ports = [*model.get_input_variables(), *model.get_output_variables()]
    context = {
        "top": top,
        "backend": backend,
        "network": network,
        "part": config["Part"],
        "port_types": {
            port: each.type.name for port, each in zip(design.ports, ports, strict=True)
        },
        "weight_definitions": [each.definition_cpp() for each in model.get_weight_variables()],
        "compiler_options": shlex.join(backend.compiler_options),
        "synthesis_command": shlex.join(backend.synthesis_command(top)),
    }
    design.render("hls/test_bench.cpp.jinja", folder / f"{top}_test.cpp", **context)
    design.render("hls/README.md.jinja", folder / "README.md", **context)
    return network


def _config(design: Design, network: Network, top: str, folder: Path) -> dict[str, Any]:
    settings = design.settings
    config: dict[str, Any] = get_backend(settings.hls_backend).create_initial_config(
        clock_period=settings.clock_period,
        io_type=f"io_{settings.io_type or 'parallel'}",
        **({"part": settings.part} if settings.part else {}),
    )
    layers = {
        name: {"Precision": types, "ReuseFactor": network.reuse.factors.get(name, 1)}
        for name, types in network.precisions.items()
    }
    # The default precision reaches only types that no layer here uses.
    model = {"Precision": "fixed<16,6>", "ReuseFactor": 1}
    return config | {
        "Backend": settings.hls_backend.title(),
        "ProjectName": top,
        "ProjectDir": f"{top}_prj",
        "OutputDir": str(folder),
        "Stamp": "csim",  # hls4ml would draw a random one
        "HLSConfig": {
            "Model": model | {"Strategy": network.reuse.strategy.title()},
            "LayerName": layers,
        },
    }


def _call_kernels(model: Any, headers: list[str], streams: bool) -> list[tuple[str, int, int, int]]:
    """Give each kernel its call, now that the backend has named the variables.

    Returns the functions called, with their numbers of sources, constants and results.
    """
    kernels = set()
    for layer in model.get_layers():
        if function := layer.get_attr("function"):
            sources = [layer.get_input_variable(name) for name in layer.inputs]
            results = [layer.get_output_variable(name) for name in layer.outputs]
            constants = list(layer.get_weights())
            widths = ", ".join(str(source.size()) for source in sources)
            arguments = ", ".join(each.name for each in (*sources, *constants, *results))
            space = "demur_streams" if streams else "demur"
            layer.set_attr("function_cpp", f"{space}::{function}<{widths}>({arguments});")
            layer.set_attr("include_header", [_STREAMS] if streams else headers)
            kernels.add((function, len(sources), len(constants), len(results)))
    return sorted(kernels)


def _write_config(model: Any) -> None:
    """hls4ml's own imports Keras, and records the folder's absolute path. JSON is YAML."""
    text = json.dumps(model.config.config | {"OutputDir": "."}, indent=1)
    Path(model.config.get_output_dir(), "hls4ml_config.yml").write_text(text + "\n")
