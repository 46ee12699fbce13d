"""The generated C, built in other ways than the runtime builds it."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import random_graphs
import synthetic
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime.backends import native
from demur_runtime.backends.native import NativeBackend, split_answers
from demur_runtime.c import compiler as compiler_module
from demur_runtime.c.compiler import cached_library
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.c.memory import Buffer, plan

STRICT = "-Wall -Wextra -Werror -pedantic"
SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all"
MAIN = """
#include <stdio.h>
static constants given;
static float rows[ROWS][COLUMNS];
static answer together[ROWS], alone;
int main(void)
{
    if (!fread(&given, sizeof given, 1, stdin) || !fread(rows, sizeof rows, 1, stdin)) return 1;
    predict_rows(&given, (const float *)rows, together, ROWS, NULL);
    for (int row = 0; row < ROWS; row++) {
        predict_members(&given, rows[row], &alone, NULL, NULL);
        if (SAME_BITS && memcmp(&alone, together + row, sizeof alone)) return 2;
    }
    return !fwrite(together, sizeof together, 1, stdout);
}
"""


def run_build(folder, compiler, emulator, graph, rows, same_bits=True):
    program, source, binary = generate(graph), folder / "main.c", folder / "main"
    source.write_text(answer_type("answer", graph) + program.code + MAIN)
    sizes = f"-DROWS={len(rows)} -DCOLUMNS={rows.shape[1]} -DSAME_BITS={same_bits:d}"
    subprocess.run(
        [*f"{compiler} {STRICT} {sizes}".split(), source, "-o", binary, "-lm"], check=True
    )
    given = program.packed_constants().tobytes() + rows.tobytes()
    output = subprocess.check_output([*emulator, binary], input=given)
    return np.frombuffer(output, np.float32).reshape(len(rows), -1)


@synthetic.needs("gcc")
@pytest.mark.parametrize("case", [("table", 1, 2), ("window", 1), ("image", 0)], ids=str)
def test_every_operation_gives_the_reference_under_the_sanitizers(tmp_path, case):
    graph = random_graphs.random_graph(*case)
    rows = np.concatenate([ordinary_rows(graph.encoding, 9), edge_rows(graph.encoding, 1)])
    answers = run_build(tmp_path, f"gcc -O0 {SANITIZED}", [], graph, rows)
    actual = split_answers(answers, graph.task)
    for got, wanted in zip(actual[:3], graph.run(rows)[:3], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, rtol=0)


@synthetic.needs("cc")
def test_a_model_too_large_for_the_stack_gets_an_arena_for_each_call(monkeypatch):
    monkeypatch.setattr(native, "generate", lambda graph: generate(graph, stack_bytes=0))
    monkeypatch.setattr(compiler_module, "NATIVE_FLAGS", ("-O0",))
    graph = random_graphs.random_graph("image", 1, members=2)
    backend, rows = NativeBackend(graph), ordinary_rows(graph.encoding, 3)
    assert backend.arena_bytes > 0
    np.testing.assert_allclose(backend(rows).uncertainty, graph.run(rows).uncertainty, atol=1e-5)


def test_buffers_that_are_alive_together_never_overlap_and_others_share():
    random = np.random.default_rng(0)
    spans = np.sort(random.integers(0, 30, (40, 2))).tolist()
    buffers = {str(i): Buffer(int(random.integers(1, 99)), *span) for i, span in enumerate(spans)}
    offsets = plan(buffers, at_zero="7")
    assert offsets["7"] == 0
    for step in range(30):
        alive = [name for name, each in buffers.items() if each.first <= step <= each.last]
        taken = [offsets[name] + i for name in alive for i in range(buffers[name].size)]
        assert len(taken) == len(set(taken))
    chain = {str(step): Buffer(100, step, step + 1) for step in range(9)}
    assert set(plan(chain).values()) == {0, 100}


def wide_graph():
    """More inputs and outputs than one pass takes, from columns that are mostly 0."""
    coding = synthetic.encoding([0] * 70 + [3], np.arange(71) % 9 == 1)
    center = np.where(coding.categories, 0, 0.5 / coding.gain).astype(np.float32)
    coding = replace(coding, center=center, low=np.minimum(coding.low, 0), high=abs(coding.high))
    graph = synthetic.head_graph(coding, hidden=(101, 9), classes=2)
    rows = ordinary_rows(coding, 50)
    rows[np.random.default_rng(0).random(rows.shape) < 0.7] = 0
    return graph, np.concatenate([rows, edge_rows(coding, columns=3)])


@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [
        pytest.param(compiler, emulator, marks=synthetic.needs(compiler.split()[0], *emulator))
        for compiler, emulator in [
            (f"gcc -std=c99 -O0 {SANITIZED}", []),
            (f"g++ -x c++ -O1 -U__SSE2__ -U__ARM_NEON {SANITIZED}", []),
            ("clang -std=c99 -O2", []),
            ("aarch64-linux-gnu-gcc -std=c99 -O2 -static", ["qemu-aarch64"]),
        ]
    ],
    ids=["sanitized", "scalar C++", "clang", "NEON"],
)
def test_each_build_gives_the_reference_with_the_same_bits_in_a_batch(tmp_path, compiler, emulator):
    graph, rows = wide_graph()
    actual = split_answers(run_build(tmp_path, compiler, emulator, graph, rows), graph.task)
    for got, wanted in zip(actual[:3], graph.run(rows)[:3], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, rtol=0)


@synthetic.needs("gcc", "clang")
@pytest.mark.parametrize("compiler", ["gcc -Ofast", "clang -O2 -ffast-math"])
@pytest.mark.parametrize("marks", [(), (-999.0, 0.0, 1.0, 99.5)], ids=["plain", "marks"])
def test_the_guard_sees_every_odd_value_under_fast_math(tmp_path, compiler, marks):
    optional = np.array([0, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0], bool) & bool(marks)
    coding = synthetic.encoding([0, 3, 0, 0, 0, 4, *[0] * 6], optional)
    numeric = coding.categories == 0
    coding = replace(
        coding,
        low=np.zeros(12, np.float32),
        high=np.where(numeric, np.float32(200), coding.high),
        center=np.where(numeric, np.float32(5), coding.center),
        gain=np.where(numeric, np.float32(0.02), coding.gain),
        code_columns=(3, 4),
        marks=marks,
    )
    graph = synthetic.head_graph(coding, hidden=(5,), head=(3,))
    odd = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0, 1, 1e-45, -1e-45, 0.5, 99.5, -999, 200, 3e38]
    rows = np.full((12, len(odd), 12), 2, np.float32)
    rows[range(12), :, range(12)] = odd
    rows = rows.reshape(-1, 12)
    answers = run_build(tmp_path, f"{compiler} -march=native", [], graph, rows, same_bits=False)
    outside = coding.columns_out_of_range(rows)
    expected = np.where(outside.any(axis=1), outside.argmax(axis=1), -1)
    np.testing.assert_array_equal(answers.view(np.int32)[:, -1], expected)
    np.testing.assert_allclose(
        split_answers(answers, graph.task)[0], graph.run(rows)[0], atol=1e-5, rtol=0
    )


@synthetic.needs("cc")
def test_the_exponential_is_good_to_the_last_bits():
    loop = "void powers(float *x, int n) { while (n--) x[n] = exponential(x[n]); }"
    library = cached_library(NativeBackend(synthetic.head_graph(hidden=(1,))).source + loop)
    exponents = np.linspace(-90, 90, 400_001, dtype=np.float32)
    powers = exponents.copy()
    library.powers(ctypes.c_void_p(powers.ctypes.data), len(powers))
    np.testing.assert_allclose(powers, np.exp(exponents.astype(float).clip(-80, 80)), rtol=3e-7)
