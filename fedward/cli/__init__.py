"""The `fedward` command. Each subcommand has a module, which imports heavy libraries late.

A module holds a function of its own name, or else is a group: `SUBCOMMANDS` lists its functions,
and `HELP` says what they are for.
"""

from importlib import import_module

import typer

from fedward.cli.console import reporting_errors

COMMANDS = (
    *("demo", "simulate", "check", "predict", "drift", "calibrate", "export"),
    *("federation", "serve", "study", "site", "audit", "prune"),
)


def main() -> None:
    app = typer.Typer(
        help="Train one diagnostic model across hospitals without moving an image.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "SUBCOMMANDS"):
            group = typer.Typer(help=module.HELP, no_args_is_help=True)
            for command in module.SUBCOMMANDS:
                group.command()(reporting_errors(command))
            app.add_typer(group, name=name)
        else:
            app.command(name)(reporting_errors(getattr(module, name)))
    app(prog_name="fedward")
