import io

import pandas as pd
from click.testing import CliRunner

import synthetic
from demur.cli import main

FORMATS = ["tflite-int8", "tflite-int16", "c-int"]


def demur(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@synthetic.needs("cc")
def test_a_trained_model_predicts_in_each_integer_format_as_in_float(run, table):
    demur("export", run, "--to", ",".join(FORMATS), "--name", "pump")
    assert (run / "model/c-int/pump_int.c").exists()
    assert (run / "model/model_int8_micro/pump_int8_encode.h").exists()
    exact, *rounded = (
        pd.read_csv(io.StringIO(demur("predict", run, table, "--backend", name)))
        for name in ["numpy", *FORMATS]
    )
    for answers in rounded:
        assert (answers.label == exact.label).mean() >= 0.99
        assert abs(answers.abstain.mean() - exact.abstain.mean()) < 0.02
        assert 0 < (answers.uncertainty_worn - exact.uncertainty_worn).abs().mean() < 0.005
