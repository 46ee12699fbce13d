"""The table of HLS tools. The commands are those of each hls4ml backend's `build`."""

from typing import NamedTuple


class HlsBackend(NamedTuple):
    title: str
    includes: tuple[str, ...]  # folders, for a C simulation
    stream: tuple[str, str]  # the C++ types of an input and an output port
    command: tuple[str, ...]  # synthesises; {top} stands for the top function
    report_reader: str  # in hls4ml.report

    def synthesis_command(self, top: str) -> list[str]:
        return [part.format(top=top) for part in self.command]

    @property
    def compiler_options(self) -> list[str]:
        # The standard is that of hls4ml's scripts for Vitis and Vivado, the oldest of the four.
        # Compiling takes far longer than simulating, and -Og makes their sum least.
        includes = [f"-Ifirmware/{folder}" for folder in self.includes]
        return ["-std=c++11", "-Og", "-w", *includes, '-DWEIGHTS_DIR="firmware/weights"']


_STEPS = "reset=1 csim=1 synth=1 cosim=0 validation=0 export=0 vsynth=0 fifo_opt=0"
_CATAPULT_STEPS = _STEPS.replace("vsynth=0", "vsynth=1")  # its report comes from that step

HLS_BACKENDS = {
    "vitis": HlsBackend(
        "Vitis HLS",
        ("ap_types",),
        ("hls::stream", "hls::stream"),
        ("vitis-run", "--tcl", "build_prj.tcl", "--mode", "hls"),
        "parse_vivado_report",
    ),
    "vivado": HlsBackend(
        "Vivado HLS",
        ("ap_types",),
        ("hls::stream", "hls::stream"),
        ("vivado_hls", "-f", "build_prj.tcl", _STEPS),
        "parse_vivado_report",
    ),
    "quartus": HlsBackend(
        "the Intel HLS Compiler of Quartus",
        ("ac_types",),
        ("stream_in", "stream_out"),
        ("make", "{top}-fpga"),
        "parse_quartus_report",
    ),
    "catapult": HlsBackend(
        "Catapult HLS",
        ("ac_types/include", "ac_math/include", "ac_simutils/include", "nnet_utils"),
        ("ac_channel", "ac_channel"),
        (
            *("catapult", "-product", "ultra", "-shell", "-f", "build_prj.tcl"),
            *("-eval", f'set ::argv "{_CATAPULT_STEPS}"'),
        ),
        "parse_catapult_report",
    ),
}
