"""What the commands share: their arguments, flags made from settings, and progress bars."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from demur.settings import BudgetSettings, DataSettings, ExportStep, Settings, TrainStep, flag
from demur_train.settings import AbstentionSettings, StudentSettings

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
run_argument = click.argument("run", type=PATH)
data_argument = click.argument("data", type=PATH)
sheet_option = click.option("--sheet", help="A workbook's sheet, by name or by place from 1.")
force_option = click.option("--force", is_flag=True, help="Replace an existing run.")

_PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "FILE"}
_SECTIONS: dict[str, type[BaseModel]] = {
    "Table": DataSettings,
    "Teacher": TrainStep,
    "Student": StudentSettings,
    "Abstention": AbstentionSettings,
    "Microcontroller": BudgetSettings,
    "Export": ExportStep,
}


class InSections(click.Command):
    """A command whose help puts its many options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                titles = (
                    title for title, of in _SECTIONS.items() if option.name in of.model_fields
                )
                sections.setdefault(next(titles, "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def settings_options(group: type[BaseModel]) -> Callable[[Command], Command]:
    """A flag for each setting. Values stay text, since the settings validate them."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(group.model_fields.items()):
            command = _option(name, field)(command)
        return command

    return decorate


def given(options: dict[str, tuple[str, ...]], group: type[BaseModel] = Settings) -> dict[str, Any]:
    """The flags that were passed. A repeated list grows, and of other repeats the last counts."""
    lists = {name for name, field in group.model_fields.items() if isinstance(field.default, tuple)}
    return {
        name: ",".join(values) if name in lists else values[-1]
        for name, values in options.items()
        if values
    }


def working(step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    from demur.cli import terminal

    with terminal.progress_bars() as progress:
        return step(*arguments, progress=progress, **keywords)


def _option(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    flags, default, placeholder = flag(name), field.default, None
    if field.annotation in (bool, bool | None):
        flags, default = f"{flags}/{flag(f'no_{name}')}", {True: "on", False: "off"}.get(default)
    elif isinstance(default, tuple):
        default, placeholder = ",".join(map(str, default)), "A,B,..."
    else:
        placeholder = _placeholder(field.annotation)
    text = f"{field.description}" + ("" if default in (None, "") else f" [default: {default}]")
    return click.option(flags, name, help=text, metavar=placeholder, multiple=True)


def _placeholder(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(map(str, get_args(annotation)))
    if optional := get_args(annotation):
        return _placeholder(optional[0])
    return _PLACEHOLDERS.get(annotation, "TEXT")
