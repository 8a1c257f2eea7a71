"""The `fedward` command. Each subcommand has a module, which imports heavy libraries late.

A module holds a function of its own name, or else is a group: `SUBCOMMANDS` lists its functions,
and `HELP` says what they are for.
"""

import functools
import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperArgument, TyperCommand

from fedward.cli.console import reporting_errors
from fedward_client.device_policy import under_policy_of
from fedward_core import VERSION

SECTIONS = {
    "On one machine": ("demo", "simulate"),
    "At a hospital": ("check", "predict", "drift", "calibrate", "export", "pacs", "site"),
    "At the coordinator": ("serve", "prune", "federation", "study"),
    "For anyone": ("audit",),
}
COMMANDS = {name: section for section, names in SECTIONS.items() for name in names}
_MODULES = {"study": "study.commands"}


def module_of(command: str) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES.get(command, command)}")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fedward {VERSION}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def _runnable(command: Callable[..., None]) -> Callable[..., None]:
    """A command that is given a site's home computes on the device that its policy names."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        with under_policy_of(options.get("home")):
            command(**options)

    return reporting_errors(run)


class _Command(TyperCommand):
    """Mends two faults in the help that Typer shows."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # It would keep the docstring's line breaks, whatever the terminal's width.
        self.help = re.sub(r"(?<!\n)\n(?!\n)", " ", self.help or "")
        # Click 8.5 drops the help of Typer's arguments, and Flower allows no later Typer.
        hints = get_type_hints(self.callback, include_extras=True)
        for each in self.params:
            if isinstance(each, TyperArgument) and each.name:
                each.help = hints[each.name].__metadata__[0].help


def application() -> typer.Typer:
    app = typer.Typer(
        help="Train one diagnostic model across hospitals without moving an image.\n\n"
        "To see it work, run: fedward demo",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name, section in COMMANDS.items():
        module = module_of(name)
        if hasattr(module, "SUBCOMMANDS"):
            group = typer.Typer(help=module.HELP, no_args_is_help=True)
            for command in module.SUBCOMMANDS:
                group.command(cls=_Command)(_runnable(command))
            app.add_typer(group, name=name, rich_help_panel=section)
        else:
            add = app.command(name, cls=_Command, rich_help_panel=section)
            add(_runnable(getattr(module, name)))
    return app


def main() -> None:
    application()(prog_name="fedward")
