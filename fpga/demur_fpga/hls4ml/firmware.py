"""Has hls4ml write a design's firmware and build scripts, and adds the test bench and README."""

import copy
import io
import json
import re
import shlex
import shutil
from collections import defaultdict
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
_TREES, _STREAMS, _PACKETS = "demur_trees.h", "demur_streams.h", "demur_packets.h"
_OVER_POSITIONS = ("reshape", "global_max", "global_sum")
_CONFIG = "hls4ml_config.yml"
_WIDEST_PACKET = 4096  # bits; Vitis HLS refuses a wider stream


class DemurKernel(Layer):  # type: ignore[misc]
    """Calls `demur::function<source widths...>(sources..., constants..., results...)`."""

    def initialize(self) -> None:
        sources = [self.get_input_variable(name) for name in self.inputs]
        shape = list(self.get_attr("result_shape") or sources[0].shape)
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
        if settings.io_type == "stream":
            _split_wide_packets(model)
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
    _include_complex(firmware)
    if settings.io_type == "stream":
        shutil.copyfile(_KERNELS.with_name(_PACKETS), firmware / _PACKETS)
        design.render(
            f"hls/{_STREAMS}.jinja", firmware / _STREAMS, headers=headers, kernels=kernels
        )
    if (steps := folder / "build_opt.tcl").exists():
        # As hls4ml's own build does: co-simulation takes far longer than synthesis.
        steps.write_bytes(re.sub(rb"(cosim|validation)( +)1", rb"\1\g<2>0", steps.read_bytes()))
    ports = [*model.get_input_variables(), *model.get_output_variables()]
    context = {
        "top": top,
        "backend": backend,
        "network": network,
        "part": config["Part"],
        "port_types": {
            port: each.type.name for port, each in zip(design.ports, ports, strict=True)
        },
        "packet_size": getattr(ports[0].type, "n_elem", None),
        "weight_definitions": [each.definition_cpp() for each in model.get_weight_variables()],
        "compiler_options": shlex.join(backend.compiler_options),
        "synthesis_command": shlex.join(backend.synthesis_command(top)),
    }
    design.render("hls/test_bench.cpp.jinja", folder / f"{top}_test.cpp", **context)
    design.render("hls/README.md.jinja", folder / "README.md", **context)
    return network


def record_location(project: Path, destination: Path) -> None:
    """hls4ml compiles a project that it has loaded in `OutputDir`, from the working directory."""
    config = json.loads((project / _CONFIG).read_bytes())
    _save_config(project, config | {"OutputDir": str(destination.resolve())})


def _include_complex(firmware: Path) -> None:
    """hls4ml 1.3.1 declares `std::complex` itself, which libc++ finds ambiguous with its own."""
    declared = rb"namespace std \{\s*template<typename _Tp> class complex;\s*\}"
    included = rb"#ifdef AP_AUTOCC\n\g<0>\n#else\n#include <complex>\n#endif"
    for header in firmware.glob("ap_types/ap_*_special.h"):
        header.write_bytes(re.sub(declared, included, header.read_bytes()))


def _split_wide_packets(model: Any) -> None:
    """Values of one size get packets of one size, since hls4ml's activations need that."""
    by_size = defaultdict(list)
    for layer in model.get_layers():
        for variable in layer.get_variables():
            by_size[variable.shape[-1]].append(variable)
    for size, variables in by_size.items():
        most = _WIDEST_PACKET // max(each.type.precision.width for each in variables)
        packet = max(each for each in range(1, min(size, most) + 1) if size % each == 0)
        for variable in variables:
            variable.type.n_elem = packet
            if variable.pragma[0] == "stream":  # a queue must hold a whole row
                variable.pragma = ("stream", int(variable.size() // packet))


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
            layer.set_attr("function_cpp", _call(function, sources, constants, results, streams))
            layer.set_attr("include_header", [_STREAMS] if streams else headers)
            if function not in _OVER_POSITIONS:
                kernels.add((function, len(sources), len(constants), len(results)))
    return sorted(kernels)


def _call(
    function: str, sources: list[Any], constants: list[Any], results: list[Any], streams: bool
) -> str:
    """A kernel reads the channels of one position, unless it is one that works over positions."""
    channels = [each.shape[-1] for each in sources]
    positions, moves = sources[0].size() // channels[0], ""
    if streams or function in _OVER_POSITIONS:
        channels = [positions, *channels, results[0].shape[-1]]
    else:
        channels += [results[0].shape[-1]] * (function == "pad")
        moves = " + p * {}" if positions > 1 else ""
    before, after = ([x.name + moves.format(x.shape[-1]) for x in v] for v in (sources, results))
    arguments = ", ".join([*before, *(each.name for each in constants), *after])
    space = "demur_streams" if streams else "demur"
    call = f"{space}::{function}<{', '.join(map(str, channels))}>({arguments});"
    return f"DEMUR_UNROLL for (int p = 0; p < {positions}; p++) {call}" if moves else call


def _write_config(model: Any) -> None:
    """hls4ml's own imports Keras, and records the folder in which the project is being staged."""
    _save_config(Path(model.config.get_output_dir()), model.config.config | {"OutputDir": "."})


def _save_config(project: Path, config: dict[str, Any]) -> None:
    text = json.dumps(config, indent=1, ensure_ascii=False)  # JSON is YAML
    (project / _CONFIG).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
