"""The `fedward` command. Each subcommand has a module, which imports heavy libraries late.

A module holds a function of its own name, or else is a group: `SUBCOMMANDS` lists its functions,
and `HELP` says what they are for.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer

from fedward.cli.console import reporting_errors
from fedward_client.device_policy import under_policy_of
from fedward_core import VERSION

COMMANDS = (
    *("demo", "simulate", "check", "predict", "drift", "calibrate", "export", "pacs"),
    *("federation", "serve", "study", "site", "audit", "prune"),
)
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


def main() -> None:
    app = typer.Typer(
        help="Train one diagnostic model across hospitals without moving an image.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in COMMANDS:
        module = module_of(name)
        if hasattr(module, "SUBCOMMANDS"):
            group = typer.Typer(help=module.HELP, no_args_is_help=True)
            for command in module.SUBCOMMANDS:
                group.command()(_runnable(command))
            app.add_typer(group, name=name)
        else:
            app.command(name)(_runnable(getattr(module, name)))
    app(prog_name="fedward")
