"""Follows a page of the manual in the working directory, as its reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import demur
from demur.cli import main

# What the firmware around a C snippet supplies. The row is one of the pump's, so it gets an answer.
FIRMWARE = """
#include <math.h>
#include <stdint.h>
%(includes)s
float features[] = {61.5f, 2980.0f, 2, NAN};
void report_sensor(const char *name) { (void)name; }
void act_on(int label, float p, float uncertainty) { (void)label, (void)p, (void)uncertainty; }
int read_sensor(float *xyz) { /* a wearer at rest */
    static int count;
    for (int i = 0; i < 3; i++) xyz[i] = (i == 2) + 0.03f * sinf(1.7f * count + i);
    return count++ < 40;
}
int main(void) { %(body)s return answer.stray_column != -1; }
"""

# TFLite Micro's headers are in no package, so a snippet is only compiled, against this stand-in.
TFLITE_MICRO = """
#include <cstddef>
#include <cstdint>
%(includes)s
namespace tflite {
struct Tensor { union { int8_t *int8; int32_t *i32; char *raw; } data; };
const void *GetModel(const void *file);
template <unsigned Operations> struct MicroMutableOpResolver { %(operations)s };
struct MicroInterpreter {
    template <class Resolver> MicroInterpreter(const void *, Resolver &, uint8_t *, size_t);
    int AllocateTensors(), Invoke();
    Tensor *input(size_t), *output(size_t);
};
}
void firmware(const float *features) { %(body)s }
"""


class Reader:
    """Has a method for each language. `names` are those that the page's Python takes as given."""

    def __init__(self, names):
        self.names = {"demur": demur, **names}

    def sh(self, line):
        if not line.startswith("demur "):
            return _shell(line)
        # In this process, so that TensorFlow starts once and the short schedule holds.
        arguments, _, source = line.partition(" < ")
        piped = Path(source).read_bytes() if source else None
        words = shlex.split(arguments, comments=True)[1:]
        result = CliRunner().invoke(main, words, input=piped, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.stderr}"
        return result.stdout

    def python(self, code):
        exec(code, self.names)

    def toml(self, text):
        Path(re.match(r"# (\S+)\n", text)[1]).write_text(text, encoding="utf-8")

    def c(self, code):
        folder = _write_program("main.c", FIRMWARE, code)
        _shell(f"cc -std=c99 -Wall -Werror -I {folder} main.c {folder}/*.c -lm && ./a.out")

    def cpp(self, code):
        headers = "".join(path.read_text() for path in Path("run/model").glob("*_micro/*.h"))
        operations = "".join(f"int {name}();" for name in set(re.findall(r"\.(Add\w+)", headers)))
        folder = _write_program("main.cpp", TFLITE_MICRO, code, operations=operations)
        _shell(f"c++ -fsyntax-only -I {folder} main.cpp")


def _write_program(name, template, code, **parts):
    """Returns the exported folder that has the snippet's header."""
    headers = re.findall(r'^#include "(.*)"', code, re.M)
    includes = "\n".join(f'#include "{header}"' for header in headers)
    body = re.sub(r"^#include.*", "", code, flags=re.M)
    Path(name).write_text(template % {"includes": includes, "body": body, **parts})
    (header,) = Path().glob(f"*/model/*/{headers[0]}")
    return header.parent


def _shell(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        line, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert done.returncode == 0 and '"error"' not in done.stdout, f"{line}\n{done}"
    return done.stdout
