"""The `fedward` command. Each subcommand has a module, which imports heavy libraries late."""

from importlib import import_module

import typer

from fedward.cli.console import reporting_errors

COMMANDS = ("demo", "simulate", "check", "predict", "drift", "audit", "prune")


def main() -> None:
    app = typer.Typer(
        help="Train one diagnostic model across hospitals without moving an image.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        app.command(name)(reporting_errors(getattr(module, name)))
    app(prog_name="fedward")
