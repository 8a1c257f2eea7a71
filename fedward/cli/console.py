"""What every command shares at the terminal: errors, progress and JSON output."""

import functools
import io
import json
import logging
import re
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from fedward_core.errors import explained, printable
from fedward_core.progress import Progress

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show a traceback with an error.")]
SiteFile = Annotated[
    Path | None,
    typer.Option(help="The site file, if it is not site.yaml in the data folder."),
]

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""Control characters, with which a name could move the cursor or turn a line round."""


class _SafeConsole(Console):
    """Shows as escapes whatever the terminal would obey, or its encoding cannot hold."""

    def shown(self, text: str) -> str:
        plain = _UNSAFE.sub(lambda found: printable(found[0]), text)
        return plain.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(self.shown(text), **options)


# For what is written past the consoles, as by a log.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")

# Markup is off so that square brackets in a user's file or class name stay text.
out = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's failure into its cause, its remedy and an exit code."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except (typer.Exit, typer.Abort, typer.BadParameter):
            raise
        except KeyboardInterrupt:
            err.print("Interrupted. Nothing that was finished is lost.")
            raise typer.Exit(130) from None
        except Exception as raised:
            if options.get("verbose"):
                traceback.print_exc()
            error = explained(
                raised,
                "Check the path, its permissions and the free disk space.",
                "Run again with --verbose and report the traceback.",
            )
            err.print(f"Error: {error.cause}", style="red")
            err.print(error.remedy)
            if options.get("as_json"):
                print_json({"error": error.cause, "remedy": error.remedy})
            raise typer.Exit(error.exit_code) from None

    return run


def start_log(package: str) -> logging.Logger:
    """For a command that runs until it is stopped."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger(package)
    log.setLevel(logging.INFO)
    return log


def stop_on_signals() -> threading.Event:
    """Set by SIGTERM or Ctrl-C, for a command that runs until it is told to end."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # In a thread, since the handler may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder for pixels, which is erased even if the command is ended by SIGTERM."""
    in_main = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
    try:
        with tempfile.TemporaryDirectory(prefix="fedward-") as folder:
            yield Path(folder)
    finally:
        if in_main:
            signal.signal(signal.SIGTERM, earlier)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar on stderr that follows the current activity, and is gone afterwards."""
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=err,
        transient=True,
        disable=not err.is_terminal,
    ) as bars:
        task = bars.add_task("Starting", total=None)
        yield lambda activity, done, total: bars.update(
            task, description=err.shown(activity), completed=done, total=total
        )
