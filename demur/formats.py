"""The table of export formats."""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple


class Format(NamedTuple):
    """A module with `export(job, path) -> Check`, and the place of what it writes.

    A format that the runtime has no backend for also has `load(path) -> Backend`. One that cannot
    hold every model, or needs a tool, has `require(outline, settings)`, which runs before training.
    One whose files must name their own folder has `record_location(path, destination)`.
    """

    module: str
    path: str  # within the model folder, or within the run if it starts with `fpga/`
    companions: tuple[str, ...] = ()  # what the export may write beside `path`
    is_float: bool = False

    @property
    def is_fpga(self) -> bool:
        return self.path.startswith("fpga/")

    def load_module(self) -> ModuleType:
        return import_module(self.module)


FORMATS = {
    "onnx": Format("demur_export.onnx.writer", "model.onnx", is_float=True),
    "tflite": Format(
        "demur_export.tflite.float_file", "model.tflite", ("model_micro",), is_float=True
    ),
    "tflite-int8": Format(
        "demur_export.tflite.integer.int8",
        "model_int8.tflite",
        ("model_int8.json", "model_int8_micro"),
    ),
    "tflite-int16": Format(
        "demur_export.tflite.integer.int16",
        "model_int16.tflite",
        ("model_int16.json", "model_int16_micro"),
    ),
    "c": Format("demur_export.c", "c", is_float=True),
    "c-int": Format("demur_export.c.integer", "c-int"),
    "hls4ml": Format("demur_fpga.hls4ml.project", "fpga/hls4ml"),
    "verilog": Format("demur_fpga.verilog.project", "fpga/verilog"),
}

DEFAULT_FORMATS = ("onnx", "tflite", "c", "hls4ml")
INTEGER_FORMATS = ("tflite-int8", "c-int")  # the default for an imported int8 network
