"""The folders `c` and `c-int`, built as firmware engineers build them."""

import functools
import re
import subprocess
from dataclasses import replace

import numpy as np
import pydantic
import pytest

import synthetic
from demur_export import c as c_project
from demur_export.c.integer import write_integer_folder
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import ordinary_rows
from demur_export.settings import ExportSettings
from demur_runtime.schema import Column, Schema

pytestmark = synthetic.needs("cc", "make")

WARNINGS = "-Wall -Wextra -Werror -pedantic"
STRICT = f"-std=c99 {WARNINGS}"
AWKWARD = ['*/ #error "x', "??/", "%s%n\\", "é 温度\nnext /*", "{{ 7 * 7 }}" * 400]
PASSED = r"(\d\d) of \1 rows agree"

both_formats = pytest.mark.parametrize("kind", ["c", "c-int"])


@functools.cache
def graph_for(kind, seed=0):
    graph = synthetic.head_graph(synthetic.encoding((0, 5, 0, 0, 0)), (20, 9), classes=5, seed=seed)
    graph = replace(graph, costs=np.arange(1.0, 6)[:, None] * (1 - np.eye(5)))
    return graph if kind == "c" else quantize(graph, ordinary_rows(graph.encoding, 300), Recipe(16))


def write(kind, path, name="pump", schema=None, graph=None):
    graph = graph or graph_for(kind)
    writer = write_integer_folder if kind == "c-int" else c_project.write_float_folder
    return writer(graph, schema or synthetic.schema_for(graph), name, path)


def shell(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=synthetic.needs("clang"))])
@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("c", ""),
        ("c", "-Ofast -march=native"),
        ("c", "-ffast-math -U__SSE2__ -U__ARM_NEON"),
        ("c-int", "-Ofast"),
    ],
)
def test_the_folder_builds_without_warnings_and_passes_its_self_test(
    tmp_path, compiler, kind, extra
):
    write(kind, tmp_path)
    output = shell(tmp_path, f"make -s all test CC={compiler} CFLAGS='-O2 {STRICT} {extra}'")
    assert re.match(PASSED, output)


@synthetic.needs("g++", "clang++")
@both_formats
def test_the_folder_builds_as_cpp(tmp_path, kind):
    write(kind, tmp_path)
    flags = f"-x c++ -std=c++11 {WARNINGS} pump.c examples/selftest.c"
    assert re.match(
        PASSED, shell(tmp_path, f"clang++ -fsyntax-only {flags} && g++ {flags} && ./a.out")
    )


@synthetic.needs("gcc")
@both_formats
def test_the_sanitizers_find_nothing_on_edge_cases(tmp_path, kind):
    write(kind, tmp_path)
    flags = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    assert re.match(
        PASSED, shell(tmp_path, f"ASAN_OPTIONS=detect_leaks=0 make -s test CC=gcc CFLAGS='{flags}'")
    )


@pytest.mark.parametrize(
    ("kind", "bias"), [("c", r"/\* logits_bias \*/"), ("c-int", r"c_logits_table\[\d+\] =")]
)
def test_the_self_test_fails_on_a_changed_weight(tmp_path, kind, bias):
    source = write(kind, tmp_path).source
    source.write_text(re.sub(rf"({bias}\s+\{{)", r"\g<1>3000000 + ", source.read_text()))
    with pytest.raises(AssertionError, match="differs from the reference"):
        shell(tmp_path, "make -s test CFLAGS=")


@synthetic.needs("nm")
@both_formats
def test_the_model_is_reentrant_since_it_has_no_variable_and_calls_only_pure_functions(
    tmp_path, kind
):
    write(kind, tmp_path)
    shell(tmp_path, "make -s pump.o CFLAGS='-fno-stack-protector -fno-pic'")
    symbols = [line.split()[-2:] for line in shell(tmp_path, "nm pump.o").splitlines()]
    assert {section for section, _ in symbols} <= set("TtRrU")
    needed = {name for section, name in symbols if section == "U"}
    assert needed <= {"expf", "sqrtf", "memcpy", "memset"}


@both_formats
def test_any_names_stay_text(tmp_path, kind):
    columns = [Column(name, tuple(AWKWARD) if i == 1 else ()) for i, name in enumerate(AWKWARD)]
    write(kind, tmp_path, schema=Schema(tuple(columns), tuple(AWKWARD)))
    (tmp_path / "names.c").write_text(
        '#include <stdio.h>\n#include "pump.h"\nint main(void) { for (int i = 0; i < 5; i++) '
        'printf("%s|%s|%s|", pump_column_names[i], pump_category_names[1][i], pump_class_names[i]);'
        "return pump_category_names[1][5] || pump_category_names[2][0]; }\n"
    )
    printed = shell(
        tmp_path, f"cc {STRICT} -c examples/*.c && cc {STRICT} names.c pump.c -lm && ./a.out"
    )
    assert printed == "".join(f"{name}|" * 3 for name in AWKWARD)


@synthetic.needs("cmake")
def test_models_with_awkward_prefixes_link_into_one_program_through_cmake(tmp_path):
    graphs = {"example": graph_for("c"), "answer": graph_for("c", 1), "test": graph_for("c-int")}
    row = ordinary_rows(graph_for("c").encoding, 1)
    for name, graph in graphs.items():
        write("c-int" if name == "test" else "c", tmp_path / name, name, graph=graph)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "example.h"\n#include "answer.h"\n#include "test_encode.h"\n'
        f"int main(void) {{ const float row[] = {{{str(row[0].tolist())[1:-1]}}};"
        "example_answer a; answer_answer b; test_answer c;"
        "example_predict(row, &a); answer_predict(row, &b); test_predict_features(row, &c);"
        'printf("%f %f %d", a.probability[0], b.probability[0], (int)c.label); return 0; }\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(firmware C)\nadd_executable(both main.c)\n"
        + "".join(
            f"add_subdirectory({n})\ntarget_link_libraries(both demur::{n})\n" for n in graphs
        )
    )
    shell(tmp_path, "cmake -B build . && cmake --build build")
    first, second = (graphs[name].run(row).probability for name in ("example", "answer"))
    expected = [first[0, 0], second[0, 0], graphs["example"].choose(first)[0]]
    assert list(map(float, shell(tmp_path, "build/both").split())) == pytest.approx(
        expected, abs=1e-5
    )


@synthetic.needs("cmake", "ctest")
@pytest.mark.parametrize(
    "command", ["make -s all test CFLAGS=", "cmake -B b . && cd b && make && ctest"]
)
def test_a_model_named_like_a_program_of_its_folder_builds(tmp_path, command):
    write("c-int", tmp_path, "selftest")
    assert re.search(f"{PASSED}|100% tests passed", shell(tmp_path, command))


@pytest.mark.parametrize("name", ["math", "Arduino", "Makefile"])
def test_a_name_that_would_hide_a_file_of_the_toolchain_is_refused(name):
    with pytest.raises(pydantic.ValidationError, match=f"try {name}_model"):
        ExportSettings(name=name)


@synthetic.needs("g++")
@both_formats
def test_the_arduino_sketch_prints_its_answer_against_a_mock_board(tmp_path, kind):
    write(kind, tmp_path, graph=replace(graph_for(kind), threshold=1e9))
    (tmp_path / "Arduino.h").write_text(
        "#include <math.h>\n#include <stdio.h>\n#define abs(x) ((x) > 0 ? (x) : -(x))\n"
        "struct { void begin(long) {} void print(const char *text) { fputs(text, stdout); }"
        "void println(const char *text) { puts(text); } } Serial;\nvoid delay(long) {}\n"
        "void setup(); void loop(); int main() { setup(); loop(); }\n"
    )
    sketch = "-include Arduino.h -I. -x c++ examples/arduino/arduino.ino"
    printed = shell(tmp_path, f"cc -c *.c && g++ {WARNINGS} pump.o {sketch} && ./a.out")
    graph = graph_for("c")
    row = ordinary_rows(graph.encoding, 24)[:1]
    (label,) = graph.choose(graph.run(np.where(np.isnan(row), graph.encoding.center, row))[0])
    assert printed == f"class{label}\n"


def test_the_folder_of_members_gives_each_members_probabilities(tmp_path):
    graph = synthetic.members_graph()
    assert c_project.export(synthetic.export_job(graph), tmp_path).largest_error < 1e-5
    row = ordinary_rows(graph.encoding, 1, seed=3)
    (tmp_path / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\n#include "demur_model.h"\nint main(void) {'
        f"const float row[] = {{{str(row[0].tolist())[1:-1].upper()}}}; demur_model_answer answer;"
        "float each[DEMUR_MODEL_MEMBERS * DEMUR_MODEL_CLASSES];"
        "demur_model_predict_members(row, &answer, each);"
        'for (int i = 0; i < 12; i++) { printf("%f ", each[i]); } return 0; }\n'
    )
    printed = shell(tmp_path, f"cc {STRICT} main.c demur_model.c -lm && ./a.out")
    (expected,) = graph.values(row, "member_probability")
    assert list(map(float, printed.split())) == pytest.approx(expected.ravel(), abs=1e-5)
