"""Prints the reference page, from the commands, the settings and the public names themselves."""

import inspect
import re
from collections import ChainMap

import click

import demur
from demur.cli import main

INTRODUCTION = """\
# Reference

This page lists every command, setting and Python call. [Concepts](concepts.md) defines the words.
`RUN` is a run's folder, and `DATA` a file of rows.

Each option is also a keyword of the Python call of the same name, with `_` for `-` (`--from` is
`from_`), and a key in a TOML or JSON file for `--config`. Flags and keywords win over that file.
"""
PAGES = {  # that explain each command
    "build": "tutorial",
    "train": "tables signals method imported-networks",
    "distill": "abstention students regression microcontrollers",
    "export": "files microcontrollers fpga",
    "evaluate": "evaluation",
    "bench": "microcontrollers",
    "report": "report",
    "predict": "files",
    "monitor": "monitoring",
    "compare": "monitoring",
    "explain": "explanations",
    "rules": "students",
    "frame": "sepsis",
    "sweep": "sweeps",
}


def command_section(command):
    context = click.Context(command)
    arguments = [p.make_metavar(context) for p in command.params if isinstance(p, click.Argument)]
    options = [p for p in command.params if isinstance(p, click.Option)]
    lines = [
        f"### demur {' '.join([command.name, *arguments])}",
        "",
        inspect.cleandoc(command.help),
    ]
    if pages := PAGES.get(command.name):
        links = (f"[{page.replace('-', ' ')}]({page}.md)" for page in pages.split())
        lines += ["", f"Explained in: {', '.join(links)}."]
    if command.name == "build":
        lines += [
            "",
            "It takes the options of `train`, `distill` and `export`, except `--members`.",
        ]
    elif options:
        lines += ["", "| Option | Meaning |", "|---|---|"]
        for option in options:
            flags, text = (part.replace("|", "\\|") for part in option.get_help_record(context))
            lines.append(f"| `{flags}` | {' '.join(text.split())} |")
    return lines


def described(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "progress")
    ]
    text = " ".join((inspect.getdoc(function) or "").split())
    return f"- **`{name}{inspect.Signature(parameters)}`** {text}".rstrip()


def class_section(name, kind):
    lines = [f"### demur.{name}", "", " ".join(inspect.getdoc(kind).split()), ""]
    shown = ("demur.explaining", "demur.estimators.base")
    bases = [base for base in kind.__mro__ if base is kind or base.__module__.startswith(shown)]
    for member, value in ChainMap(*map(vars, bases)).items():
        function = getattr(value, "fget", None) or getattr(value, "func", value)
        if member.startswith(("_", "set_")) or not inspect.isfunction(function):
            continue
        if function.__doc__:
            line = described(member, function)
            lines.append(line if function is value else re.sub(r"\(\)`", "`", line, count=1))
    return lines


def reference():
    sections = [[INTRODUCTION, "## Commands"], *map(command_section, main.commands.values())]
    public = {name: getattr(demur, name) for name in demur.__all__}
    functions = [described(f"demur.{n}", f) for n, f in public.items() if inspect.isfunction(f)]
    calls = "Calls that take long also take `progress`, a function of the stage, done and total."
    sections.append(["## Python", "", calls, "", *functions])
    sections += [class_section(n, kind) for n, kind in public.items() if inspect.isclass(kind)]
    return "\n\n".join("\n".join(lines).rstrip() for lines in sections) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
