import numpy as np
import pytest

import synthetic
from demur_export.c import integer
from demur_export.devices import OnDevice
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import edge_rows, ordinary_rows


@synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")
@pytest.mark.parametrize(("others", "bits"), [(0, 8), (3, 16)])
def test_pixels_share_one_entry_of_the_table_and_the_answers_stay(tmp_path, others, bits):
    coding = synthetic.encoding([0] * (40 + others), [False] * (40 + others))
    coding.low[others:], coding.high[others:], coding.center[others:] = -10, 300, 0
    coding.gain[others:] = np.linspace(0.01, 0.02, 40)
    exact = synthetic.head_graph(coding)
    rows = ordinary_rows(coding, 200)
    graph = quantize(exact, rows, Recipe(bits))
    np.testing.assert_allclose(graph.run(rows).probability, exact.run(rows).probability, atol=0.1)
    folder = integer.write_integer_folder(graph, synthetic.schema_for(graph), "m", tmp_path)
    assert f"m_columns[{others + 1}]" in (tmp_path / "m_encode.h").read_text()
    rows = np.concatenate([rows[:8], edge_rows(graph.encoding, 1)])
    found = OnDevice(folder, graph, "cortex-m4", "-O1", "-Wall", "-Werror").run(rows)
    np.testing.assert_array_equal(found.answers, integer.reference_answers(graph, rows))
