import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import random_graphs
import synthetic
from demur_export.c import write_float_folder
from demur_export.c.integer import write_integer_folder
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime import DemurError, Predictor
from demur_runtime.manifest import Manifest
from demur_runtime.monitor import Monitor
from demur_train.baseline import fit_baseline

NORMAL, TWIN, HEAVY, SPARSE, KIND, PATCHY = range(6)
GRAPH = synthetic.head_graph(
    replace(
        synthetic.encoding((0, 0, 0, 0, 4, 0), optional=[False] * 5 + [True]),
        low=np.float32([-8, -8, -1e6, -1, 0, -8]),
        high=np.float32([8, 8, 1e6, 1e3, 3, 8]),
        center=np.zeros(6, np.float32),
        gain=np.float32([1, 1, 0.01, 1, 1, 1]),
        marks=(-999.0,),
    )
)


def rows(count, seed, correlation=0.0):
    noise = np.random.default_rng(seed).normal(size=(count, 7))
    z = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0).T
    columns = [
        z[0],
        z[0] + 0.1 * z[1],
        z[2] / z[3],
        np.where(z[4] > 1.9, np.exp(z[4]), 0),
        np.digitize(z[5], [-2, 0, 1]),
        np.where(z[6] > 0.5, np.nan, z[3]),
    ]
    return np.column_stack(columns).astype(np.float32)


def predictor_for(folder, training, graph=GRAPH):
    Manifest(synthetic.schema_for(graph), graph, baseline=fit_baseline(graph, training)).write(
        folder
    )
    return Predictor(folder, "numpy")


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return predictor_for(tmp_path_factory.mktemp("model"), rows(5000, seed=0))


@pytest.mark.parametrize(
    ("training_rows", "correlation"), [(60, 0), (300, 0), (5000, 0), (5000, 0.9), (20_000, 0.97)]
)
def test_rows_of_the_training_source_raise_no_alarm(tmp_path, training_rows, correlation):
    monitor = predictor_for(tmp_path, rows(training_rows, 1, correlation)).monitor()
    assert not monitor.update(rows(50_000, 2, correlation)).any()


def test_slow_near_copies_that_rest_on_either_side_of_an_edge_raise_no_alarm(tmp_path):
    monitor = predictor_for(tmp_path, rows(5000, 1, correlation=0.9)).monitor()
    resting, edges = rows(2000, 2), monitor.baseline.edges
    places = np.random.default_rng(0).choice([2, 3, 4, 5], len(resting))
    resting[:, NORMAL] = edges[NORMAL, places] + 0.01
    resting[:, TWIN] = edges[TWIN, places] - 0.01
    assert not monitor.update(resting).any()


FAULTS = {
    "offset": (HEAVY, lambda x: x + 3, "is higher"),
    "negative offset": (NORMAL, lambda x: x - 1, "is lower"),
    "a zero that is no longer one": (SPARSE, lambda x: x + x.std() * 3, "is higher"),
    "frozen at the median": (HEAVY, lambda x: x * 0, "is less spread out"),
    "gain": (HEAVY, lambda x: x * 4, "is more spread out"),
    "unplugged": (HEAVY, lambda x: x * np.nan, "is missing or out of range more often"),
    "marked": (PATCHY, lambda x: np.full_like(x, -999), "is missing or out of range more often"),
    "always measured": (PATCHY, np.nan_to_num, "is missing less often"),
    "a rare category": (KIND, np.zeros_like, "has other shares of its categories"),
    "half a deviation from its twin": (TWIN, lambda x: x + 0.42, 'has moved against "column1"'),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_and_named(predictor, fault):
    column, change, words = FAULTS[fault]
    field, monitor = rows(1000, seed=3), predictor.monitor()
    field[500:, column] = change(field[500:, column])
    alarms = monitor.update(field)
    assert not alarms[:500].any() and alarms[-1]
    assert next(iter(monitor.moved.items())) == (f"column{column + 1}", words)


def test_a_few_wild_rows_raise_no_alarm_and_a_run_of_them_does_until_it_is_over(predictor):
    monitor, wild = predictor.monitor(), np.full((40, 6), np.inf, np.float32)
    assert not monitor.update(np.concatenate([wild[:5], rows(500, seed=4)])).any()
    assert monitor.update(wild)[-1]
    assert not monitor.update(rows(500, seed=5))[-1] and monitor.moved == {}


def test_the_statistics_are_the_moving_averages_of_the_formulas():
    field, baseline = rows(400, seed=6) * np.float32(1.5), fit_baseline(GRAPH, rows(900, seed=0))
    answers, coding = GRAPH.run(field).probability.argmax(axis=1), GRAPH.encoding
    expected = np.zeros((6, 4))
    for row, answer in zip(field, answers, strict=True):
        for i, value in enumerate(row):
            place = 4 if np.isnan(value) else sum(edge < value for edge in baseline.edges[i])
            scores = [place, 2 * abs(place - 4), 8 * (not coding.low[i] <= value <= coding.high[i])]
            expected[i, :3] += (scores - baseline.means[answer, i] / 30 - expected[i, :3]) / 128
    expected[:, 3] = expected[:, 0] - baseline.slopes / 64 * expected[baseline.partners, 0]
    monitor = Monitor(Manifest(synthetic.schema_for(GRAPH), GRAPH, baseline=baseline), None)
    found = monitor.advance(field, answers)[-1] * baseline.limits / (30 * 128)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_rows_one_by_one_are_as_rows_together_and_a_wrong_answer_is_refused(predictor):
    field, monitor = rows(120, seed=7) + np.float32([2, 0, 0, 0, 0, 0]), predictor.monitor()
    with pytest.raises(DemurError, match="not for these rows"):
        monitor.update(field, predictor.predict(field[:2]))
    alone = [monitor.update(row, predictor.predict(row)) for row in field]
    monitor.reset()
    assert alone == monitor.update(field).tolist() and alone[-1] is True and alone[0] is False


def test_no_edge_is_a_value_of_the_training_rows():
    training = rows(40, seed=8)
    assert not np.isin(fit_baseline(GRAPH, training).edges, training).any()


def test_constants_that_would_make_c_read_out_of_bounds_are_refused():
    baseline = fit_baseline(GRAPH, rows(40, seed=8))
    with pytest.raises(ValueError, match="malformed"):
        replace(baseline, partners=baseline.partners + 6)


PROGRAM = """
#include <stdio.h>
#include "m.h"
int main(void)
{
    static m_monitor monitor;
    static m_answer answer;
    static float row[M_FEATURES];
    while (fread(&answer.label, 4, 1, stdin) && fread(row, sizeof row, 1, stdin)) {
        printf("%d", m_monitor_update(&monitor, row, &answer));
        for (int i = 0; i < M_COLUMNS; i++) printf(" %d", m_monitor_moved(&monitor, i));
        puts("");
    }
    return sizeof monitor != 6 * M_COLUMNS;
}
"""


def written(kind, graph, training, folder):
    baseline, schema = fit_baseline(graph, training), synthetic.schema_for(graph)
    if kind == "c":
        write_float_folder(graph, schema, "m", folder, baseline=baseline)
    else:
        integer = quantize(graph, training[:200], Recipe(16))
        write_integer_folder(integer, schema, "m", folder, "", baseline, graph.encoding)
    return Monitor(Manifest(schema, graph, baseline=baseline), None)


def shell(folder, command, given=b""):
    done = subprocess.run(command, shell=True, cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@synthetic.needs("cc")
@pytest.mark.parametrize(
    ("kind", "shape", "flags"),
    [
        ("c", "table", "-Og -ffast-math"),
        ("c-int", "table", "-fsanitize=undefined -fno-sanitize-recover"),
        ("c", "window", ""),
    ],
)
def test_c_raises_the_same_alarms_on_the_same_rows(tmp_path, kind, shape, flags):
    graph = GRAPH if shape == "table" else random_graphs.random_graph(shape, seed=0)
    coding = graph.encoding
    training = rows(900, seed=0) if shape == "table" else ordinary_rows(coding, 300)
    monitor = written(kind, graph, training, tmp_path)
    extremes = np.repeat(np.float32([np.inf, -999, np.nan, -np.inf, -0.0]), 700)
    parts = [training, training * 3, edge_rows(coding, 6), np.tile(extremes[:, None], coding.size)]
    field = np.concatenate(parts)
    labels = np.random.default_rng(0).integers(graph.classes, size=len(field), dtype=np.int32)
    given = np.column_stack([labels, field.view(np.int32)]).tobytes()
    (tmp_path / "main.c").write_text(PROGRAM)
    command = f"cc -std=c99 -Wall -Wextra -pedantic -Werror {flags} main.c m.c -lm && ./a.out"
    found = np.loadtxt(shell(tmp_path, command, given).splitlines(), int)
    moved = (np.abs(monitor.advance(field, labels)) > 1) @ [1, 2, 4, 8]
    np.testing.assert_equal(found, np.column_stack([moved.any(axis=1), moved]))
    assert 0 < found[:, 0].mean() < 1


@synthetic.needs("arm-none-eabi-gcc")
def test_integer_firmware_pays_for_the_monitor_only_if_it_calls_it_and_needs_no_floats(tmp_path):
    written("c-int", GRAPH, rows(900, seed=0), tmp_path)

    def firmware(flags):
        build = "-mcpu=cortex-m0 -Os -ffunction-sections -fdata-sections -nostartfiles"
        link = f"arm-none-eabi-gcc {build} -Wl,--gc-sections,-e,m_predict {flags} m.c"
        symbols = shell(tmp_path, f"{link} && arm-none-eabi-nm a.out")
        return int(shell(tmp_path, "arm-none-eabi-size a.out").split()[6]), symbols

    unused, (used, symbols) = firmware("")[0], firmware("-Wl,-u,m_monitor_update")
    assert unused == firmware("-DM_NO_MONITOR")[0] < used < unused + 1200
    assert "__aeabi_f" not in symbols
