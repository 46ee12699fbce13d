"""Has hls4ml write a network's firmware and build scripts. Only this module imports hls4ml."""

import json
import shutil
from pathlib import Path
from typing import Any

from hls4ml.backends import get_backend
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer, register_layer
from hls4ml.writer.vitis_writer import VitisWriter

from demur_fpga.hls4ml_layers import KERNEL, Network

_KERNELS = Path(__file__).parent / "templates" / "demur_kernels.h"


class DemurKernel(Layer):  # type: ignore[misc]
    """Calls `demur::function<source widths...>(sources..., constants..., result)`."""

    def initialize(self) -> None:
        self.add_output_variable([self.get_attr("n_out")], var_name=self.get_attr("variable"))
        for name, values in self.get_attr("constants").items():
            self.add_weights_variable(name, data=values)
        sources = [self.get_input_variable(name) for name in self.inputs]
        widths = ", ".join(str(source.size()) for source in sources)
        variables = [*sources, *self.get_weights(), self.get_output_variable()]
        arguments = ", ".join(variable.name for variable in variables)
        self.set_attr("function_cpp", f"demur::{self.get_attr('function')}<{widths}>({arguments});")
        self.set_attr("include_header", [_KERNELS.name])


register_layer(KERNEL, DemurKernel)


class _Writer(VitisWriter):  # type: ignore[misc]
    def write_yml(self, model: Any) -> None:
        """hls4ml's own imports Keras, and records the folder's absolute path. JSON is YAML."""
        text = json.dumps(model.config.config | {"OutputDir": "."}, indent=1)
        Path(model.config.get_output_dir(), "hls4ml_config.yml").write_text(text + "\n")


def write_firmware(network: Network, top: str, folder: Path) -> None:
    config = get_backend("Vitis").create_initial_config() | {
        "Backend": "Vitis",
        "ProjectName": top,
        "OutputDir": str(folder),
        "Stamp": "csim",  # hls4ml would draw a random one
        "HLSConfig": {
            # The default precision reaches only types that no layer here uses.
            "Model": {"Precision": "fixed<16,6>", "ReuseFactor": 1, "Strategy": "Latency"},
            "LayerName": {name: {"Precision": types} for name, types in network.precisions.items()},
        },
    }
    model = ModelGraph.from_layer_list(config, network.layers, network.inputs, network.outputs)
    _Writer().write_hls(model)
    shutil.copyfile(_KERNELS, folder / "firmware" / _KERNELS.name)
