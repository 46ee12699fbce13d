"""What the commands share: their arguments, flags made from settings, and progress bars."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel

from demur.settings import Settings, flag

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
run_argument = click.argument("run", type=PATH)
data_argument = click.argument("data", type=PATH)
force_option = click.option("--force", is_flag=True, help="Replace an existing run.")


def settings_options(group: type[BaseModel]) -> Callable[[Command], Command]:
    """A flag for each setting. Values stay text, since the settings validate them."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(group.model_fields.items()):
            default, metavar = field.default, "VALUE"
            if isinstance(default, tuple):
                default, metavar = ",".join(map(str, default)), "A,B,..."
            elif get_origin(field.annotation) is Literal:
                metavar = "|".join(get_args(field.annotation))
            text = f"{field.description}" + (
                "" if default in (None, "") else f" [default: {default}]"
            )
            flags = flag(name)
            kind: dict[str, Any] = {"metavar": metavar}
            if field.annotation is bool:
                kind, text = {}, f"{field.description} [default: {'on' if default else 'off'}]"
                flags += f"/{flag('no_' + name)}"
            command = click.option(flags, name, help=text, multiple=True, **kind)(command)
        return command

    return decorate


def given(options: dict[str, tuple[str, ...]], group: type[BaseModel] = Settings) -> dict[str, Any]:
    """The flags that were passed. A repeated list grows, and of other repeats the last counts."""
    lists = {n for n, field in group.model_fields.items() if isinstance(field.default, tuple)}
    return {
        name: ",".join(values) if name in lists else values[-1]
        for name, values in options.items()
        if values
    }


def working(step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    from demur import terminal

    with terminal.progress_bars() as progress:
        return step(*arguments, progress=progress, **keywords)
