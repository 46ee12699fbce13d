"""No vendor tool is at hand, so scripts stand in for them, and hls4ml's own calls are the guide."""

import inspect
import tempfile

import pytest
from hls4ml.backends import get_backend

from demur_fpga.hls4ml import project as hls4ml_project
from demur_fpga.hls4ml.backends import HLS_BACKENDS
from demur_runtime.errors import DemurError, UnavailableError
from small_designs import small_job

REPORT = """<profile>
<UserAssignments><TargetClockPeriod>5.00</TargetClockPeriod></UserAssignments>
<PerformanceEstimates>
<SummaryOfTimingAnalysis><EstimatedClockPeriod>3.6</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfOverallLatency><Best-caseLatency>9</Best-caseLatency><Worst-caseLatency>9</Worst-caseLatency>
<Interval-min>1</Interval-min><Interval-max>1</Interval-max></SummaryOfOverallLatency>
</PerformanceEstimates>
<AreaEstimates><Resources><LUT>1234</LUT></Resources><AvailableResources/></AreaEstimates>
</profile>"""

REPORTING = f"""
test "$*" = "--tcl build_prj.tcl --mode hls" && test -f build_prj.tcl || exit 1
/bin/mkdir -p demur_model_hls_prj/solution1/syn/report
cd demur_model_hls_prj
echo '<project><solutions><solution name="solution1"/></solutions></project>' > hls.app
echo '{REPORT}' > solution1/syn/report/demur_model_hls_csynth.xml
"""


@pytest.fixture
def export_with(tmp_path, monkeypatch, no_compiler):
    def export(script):
        (tmp_path / "vitis-run").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "vitis-run").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        return hls4ml_project.export(small_job("head", synthesize=True), tmp_path / "project")

    return export


def test_the_report_goes_into_the_figures(export_with, capfd):
    report = export_with(REPORTING).details["fpga"]["synthesis"]
    assert (report["tool"], report["CSynthesisReport"]["LUT"]) == ("Vitis HLS", "1234")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("status", [0, 1])
def test_a_tool_that_fails_loudly_or_not_gives_its_cause_and_a_log(export_with, status):
    with pytest.raises(DemurError, match=r"ERROR: no licence.*the log is /"):
        export_with(f"echo 'ERROR: no licence'; exit {status}")


@pytest.mark.parametrize("backend", HLS_BACKENDS)
def test_a_missing_tool_is_named(tmp_path, no_compiler, backend):
    with pytest.raises(UnavailableError, match=f"install {HLS_BACKENDS[backend].title}"):
        hls4ml_project.export(small_job("head", synthesize=True, hls_backend=backend), tmp_path)


@pytest.mark.parametrize("backend", HLS_BACKENDS)
def test_each_command_is_the_one_in_hls4mls_source(backend):
    source = inspect.getsource(type(get_backend(backend)).build)
    assert f"{HLS_BACKENDS[backend].report_reader}(" in source
    for word in " ".join(HLS_BACKENDS[backend].synthesis_command("")).replace('"', "").split():
        assert word.rstrip("01") in source
