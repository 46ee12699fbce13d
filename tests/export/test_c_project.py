import re
import subprocess

import pytest

import made_up
from demur_export import c_project
from demur_export.settings import ExportSettings
from demur_runtime.schema import Column, Schema

pytestmark = made_up.needs("cc", "make")

STRICT = "-std=c99 -O2 -Wall -Wextra -Werror -pedantic"
AWKWARD = ['*/ #error "x', "??/", "%s%n\\", "é 温度\nnext /*", "{{ 7 * 7 }}"]


def make(folder, *arguments):
    done = subprocess.run(["make", "-s", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=made_up.needs("clang"))])
@pytest.mark.parametrize("extra", ["", "-march=native", "-U__SSE2__ -U__ARM_NEON"])
def test_the_folder_builds_without_warnings_and_passes_its_self_test(tmp_path, compiler, extra):
    check = c_project.export(
        made_up.export_job(made_up.head_graph(hidden=(40, 33))), tmp_path / "c"
    )
    assert check.largest_error < 1e-5
    output = make(tmp_path / "c", "all", "test", f"CC={compiler}", f"CFLAGS={STRICT} {extra}")
    assert re.match(r"(\d\d) of \1 rows agree", output)


def test_the_self_test_fails_on_a_changed_weight(tmp_path):
    c_project.export(made_up.export_job(made_up.head_graph()), tmp_path / "c")
    source = tmp_path / "c/demur_model.c"
    source.write_text(re.sub(r"(/\* logits_bias \*/\s+\{)[^,]+", r"\g<1>3.0f", source.read_text()))
    with pytest.raises(AssertionError, match="differs from the reference"):
        make(tmp_path / "c", "test")


@made_up.needs("nm")
def test_the_model_needs_nothing_beyond_libm(tmp_path):
    c_project.export(made_up.export_job(made_up.head_graph()), tmp_path / "c")
    make(tmp_path / "c", "demur_model.o", "CFLAGS=-O2 -fno-stack-protector")
    needed = subprocess.check_output(["nm", "-uj", tmp_path / "c/demur_model.o"], text=True)
    assert {name.lstrip("_") for name in needed.split()} <= {"expf", "sqrtf", "memcpy", "memset"}


def test_any_names_stay_text(tmp_path):
    graph = made_up.head_graph(made_up.encoding((0, 5, 0, 0, 0)), classes=5)
    columns = [Column(name, tuple(AWKWARD) if i == 1 else ()) for i, name in enumerate(AWKWARD)]
    schema = Schema(tuple(columns), tuple(AWKWARD))
    c_project.export(made_up.export_job(graph, schema, ExportSettings(name="pump")), tmp_path / "c")
    (tmp_path / "c/example.c").write_text(
        '#include <stdio.h>\n#include "pump.h"\nint main(void) { for (int i = 0; i < 5; i++) '
        'printf("%s|%s|", pump_column_names[i], pump_class_names[i]); return 0; }\n'
    )
    make(tmp_path / "c", "example", f"CFLAGS={STRICT}")
    printed = subprocess.check_output([tmp_path / "c/example"]).decode()
    assert printed == "".join(f"{name}|{name}|" for name in AWKWARD)
