"""A model of a log: it learns, streams alike everywhere, and declines a faulty channel."""

import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import demur
import synthetic
from demur.answering.predictions import predict_files
from demur.report import signal_plots
from demur_export.c import write_float_folder
from demur_export.c.integer import stored_model
from demur_runtime import DemurError, Predictor
from demur_runtime.schema import Sampling
from demur_runtime.stream import Stream
from manual.belongings import wearable_log

pytestmark = synthetic.needs("cc", "g++")

CHANNELS = ["acc_x", "acc_y", "acc_z"]
WINDOW, HOP = 32, 12
STRICT = "-Wall -Wextra -Werror -pedantic"
STREAMING = """
#include <stdio.h>
#include "{header}"
int main(void) {{
    static {name}_stream stream;
    {name}_answer answer;
    float reading[3];
    for (int row = 1; fread(reading, sizeof reading, 1, stdin); row++)
        if ({name}_push(&stream, reading, &answer))
            printf("%d %d %d %d %d\\n", row, (int)answer.label, (int)answer.abstain,
                   (int)answer.stray_column, (int)(stream.readings[0] * 1024));
    return 0;
}}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wearable")
    wearable_log().to_csv(folder / "log.csv", index=False)
    settings = {"window": WINDOW, "hop": HOP, "epochs": 25, "conv_width": 0.5, "augment": True}
    run = demur.train(folder / "log.csv", "activity", folder / "run", **settings)
    return run.distill(student_rows=1000, student_epochs=5).export(
        "c,c-int,onnx,tflite,tflite-int8"
    )


@pytest.fixture(scope="module")
def field():
    """A new wearer walks. The second channel freezes for a while, and later the third clips."""
    log = wearable_log(people=1, seed=1).query("activity == 'walking'").reset_index(drop=True)
    log.loc[60:119, "acc_y"] = 0.125
    log.loc[168:, "acc_z"] = log.acc_z[168:].clip(upper=log.acc_z.median())
    return log


def shell(folder, command, given=b""):
    done = subprocess.run(command, shell=True, cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def streamed_in_c(folder, header, name, readings, scratch):
    (scratch / "main.c").write_text(STREAMING.format(header=header, name=name))
    command = f"cc -std=c99 {STRICT} -I{folder} main.c {folder}/{name}.c -lm && ./a.out"
    lines = shell(scratch, command, readings.astype(np.float32).tobytes()).splitlines()
    return np.array([line.split() for line in lines], int).T


def windows_of(readings, hop=HOP):
    starts = range(0, len(readings) - WINDOW + 1, hop)
    return np.array([readings[start : start + WINDOW].ravel() for start in starts], np.float32)


def test_it_learns_and_gives_each_new_subject_s_accuracy(run):
    figures = run.evaluate()
    assert figures["model"]["accuracy"] > 0.95
    assert len(figures["subgroups"]["subject"]) == len(np.unique(run.split.test.groups)) == 2
    assert 'id="plot-signal_2"' in run.report(run.path.parent / "page.html").read_text("utf-8")


def test_python_c_and_predict_agree(run, field, tmp_path):
    readings, model = field[CHANNELS].to_numpy(), run.path / "model"
    stream = Predictor(model).stream()
    pushed = {row: stream.push(each) for row, each in enumerate(field.to_dict("records"), start=1)}
    answers = {row: answer for row, answer in pushed.items() if answer}
    assert list(answers) == list(range(WINDOW, len(field) + 1, HOP))

    field.to_csv(tmp_path / "field.csv", index=False)
    predict_files(run.path, [tmp_path / "field.csv"], out=tmp_path / "answers.csv", reasons=True)
    table = pd.read_csv(tmp_path / "answers.csv").fillna("")
    assert list(table.last_row) == list(answers) == list(table.first_row + WINDOW - 1)
    assert list(table.reason) == [answer.reason or "" for answer in answers.values()]
    expected = run.model.graph.run(windows_of(readings))
    for got in (table.filter(like="probability"), [a.probability for a in answers.values()]):
        np.testing.assert_allclose(got, expected.probability, atol=1e-4)

    integer = stored_model(model / "c-int").graph.run(windows_of(readings))
    for folder, header, name, wanted in (
        ("c", "demur_model.h", "demur_model", expected),
        ("c-int", "demur_model_int_encode.h", "demur_model_int", integer),
    ):
        rows, label, abstain, stray, oldest = streamed_in_c(
            model / folder, header, name, readings, tmp_path
        )
        assert list(rows) == list(answers)
        np.testing.assert_array_equal(oldest, (windows_of(readings)[:, 0] * 1024).astype(int))
        np.testing.assert_array_equal(abstain, wanted.abstain)
        np.testing.assert_array_equal(label[stray < 0], wanted.probability.argmax(1)[stray < 0])
        assert (stray[0], stray[5], stray[-1]) == (-1, 1, 2)


def test_after_an_answer_the_stream_holds_its_window_for_the_monitor(run, field):
    readings, predictor = field[CHANNELS].to_numpy(), Predictor(run.path / "model")
    stream, monitor, held = predictor.stream(), predictor.monitor(), []
    for reading in readings:
        if answer := stream.push(reading):
            held.append(stream.readings.ravel())
            assert monitor.update(stream.readings, answer) is False
    np.testing.assert_array_equal(held, windows_of(readings))


@pytest.mark.parametrize("backend", ["numpy", "c", "onnx", "tflite", "tflite-int8"])
def test_a_frozen_or_clipped_channel_abstains(run, field, backend):
    predictor = Predictor(run.path / "model", backend)
    reasons = predictor.predict(windows_of(field[CHANNELS].to_numpy())).reason
    assert reasons[5] == 'column "acc_y" is frozen at 0.125'
    assert reasons[-1].startswith('column "acc_z" is saturated')
    test = run.split.test.features
    assert not any("column" in (reason or "") for reason in predictor.predict(test).reason)


def test_a_hop_longer_than_the_window_skips_readings(run, field, tmp_path):
    schema, readings = replace(run.model.schema, sampling=Sampling(45)), field[CHANNELS].to_numpy()
    stream = Stream(schema, np.copy)
    windows = [window for each in readings if (window := stream.push(each)) is not None]
    np.testing.assert_array_equal(windows, windows_of(readings, 45))
    with pytest.raises(DemurError, match="one reading at a time"):
        stream.push(readings[:2])

    write_float_folder(run.model.graph, schema, "slow", tmp_path / "c")
    rows, _, abstain, *_ = streamed_in_c(tmp_path / "c", "slow.h", "slow", readings, tmp_path)
    assert list(rows) == list(range(WINDOW, len(readings) + 1, 45))
    np.testing.assert_array_equal(abstain, run.model.graph.run(np.array(windows)).abstain)


@pytest.mark.parametrize("kind", ["c", "c-int"])
def test_the_arduino_sketch_answers_once_each_hop_at_the_log_s_rate(run, kind, tmp_path):
    (tmp_path / "Arduino.h").write_text(
        "#include <stdio.h>\nunsigned long now; unsigned long micros() { return now; }\n"
        "struct { void begin(long) {} void print(const char *) {}"
        'void println(const char *) { printf("%lu ", now / 20000); } } Serial;\n'
        "void setup(); void loop();"
        "int main() { for (setup(); now < 1200000; now += 1000) loop(); }\n"
    )
    folder = run.path / "model" / kind
    sketch = f"-include Arduino.h -I{folder} -x c++ {folder}/examples/arduino/arduino.ino"
    assert (
        shell(tmp_path, f"cc -c {folder}/*.c && g++ {STRICT} *.o {sketch} && ./a.out")
        == "32 44 56 "
    )
    assert shell(tmp_path, f"cc -std=c99 {STRICT} *.o {folder}/examples/example.c -lm && ./a.out")


def test_a_rhythm_survives_the_mean_of_windows_in_the_report():
    phases = np.random.default_rng(0).integers(16, size=(50, 1))
    windows = np.sin(2 * np.pi * (np.arange(32) + phases) / 16)[..., None]
    np.testing.assert_allclose(signal_plots._in_phase(windows).mean(axis=0), windows[0], atol=1e-9)
