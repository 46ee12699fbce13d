"""Stores a small run of the present format version, which every later release must open.

python tests/stored/store_run.py

Run it once for each new format version. The folders of earlier versions stay as they are.
"""

import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import demur  # noqa: E402
import made_up  # noqa: E402
from demur.predictions import predict_files  # noqa: E402
from demur_runtime.records import FORMAT_VERSION  # noqa: E402


def main():
    folder = HERE / f"format_{FORMAT_VERSION}"
    folder.mkdir()
    table, rows = folder / "table.csv", folder / "rows.csv"
    made_up.machines(300).to_csv(table, index=False)
    new = made_up.machines(30, seed=1)
    new.loc[0, "heat"], new.loc[1, "speed"], new.loc[2, "maker"] = 900, None, "Dyn"
    new.to_csv(rows, index=False)

    run = demur.train(table, "state", folder / "run", hidden=(12, 8), epochs=40)
    run.distill(student_rows=4000).export("onnx,tflite")
    predict_files(run.path, [rows], "numpy", folder / "answers.csv", reasons=True)
    mean, uncertainty = run.teacher.moments(new, 20_000)
    moments = new[[]].assign(probability_failing=mean[:, 0], uncertainty_failing=uncertainty[:, 0])
    moments.to_csv(folder / "teacher.csv", index=False)


if __name__ == "__main__":
    main()
