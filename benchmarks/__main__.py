"""Runs fedward's benchmarks. `--list` names them.

    python -m benchmarks                          every comparison with a peer, as one table
    python -m benchmarks speed/flare speed/sites  some of them
    python -m benchmarks accuracy/gains --help    a benchmark that has options of its own

A benchmark is a module in one of this package's folders. It defines `compare(setup)`, which yields
rows of the table, or `main()`, which reads its own options, or both. The folder may be left out of
a name that only one benchmark has.

The table exits 0 if every target was met, 1 if one was missed or failed, and 3 if one was skipped.
"""

import argparse
import ast
import os
import platform
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from benchmarks.support.comparison import Setup, Skipped, markdown

ROOT = Path(__file__).resolve().parent
PEERS = ROOT.parent / ".venv-peers"
NOT_BENCHMARKS = ("peers", "support")


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's module, read without importing it, since most load PyTorch."""

    name: str
    summary: str
    entry_points: frozenset[str]

    def load(self) -> ModuleType:
        return import_module(f"benchmarks.{self.name.replace('/', '.')}")


def benchmarks() -> Iterator[Benchmark]:
    for path in sorted(ROOT.glob("*/*.py")):
        tree = ast.parse(path.read_text())
        functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        entry_points = frozenset(functions & {"compare", "main"})
        if entry_points and path.parent.name not in NOT_BENCHMARKS:
            summary = (ast.get_docstring(tree) or "").partition("\n")[0]
            yield Benchmark(f"{path.parent.name}/{path.stem}", summary, entry_points)


def named(name: str) -> Benchmark | None:
    wanted = name.replace("-", "_")
    found = [each for each in benchmarks() if wanted in (each.name, each.name.split("/")[1])]
    return found[0] if len(found) == 1 else None


def hardware() -> str:
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{memory:.0f} GiB, Linux, Python {platform.python_version()}"
    )


def main() -> int:
    if (only := named(sys.argv[1]) if sys.argv[1:] else None) and "main" in only.entry_points:
        # One that has both entry points gives its rows, unless options of its own follow.
        following = sys.argv[2:3]
        is_table = not following or named(following[0]) or following[0] in ("--peers", "--data")
        if "compare" not in only.entry_points or not is_table:
            sys.argv[:2] = [f"python -m benchmarks {only.name}"]
            return only.load().main() or 0
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="comparisons to run. Default: all")
    parser.add_argument("--list", action="store_true", help="name every benchmark")
    parser.add_argument(
        "--peers",
        type=Path,
        default=os.environ.get("FEDWARD_BENCH_PEERS", PEERS),
        help="the peers' environment, built if absent. Default: $FEDWARD_BENCH_PEERS, .venv-peers",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("FEDWARD_BENCH_DATA"),
        help="the folder of public tasks. Default: $FEDWARD_BENCH_DATA",
    )
    options = parser.parse_args()
    if options.list:
        for each in benchmarks():
            print(f"{each.name:26}{'*' if 'compare' in each.entry_points else ' '} {each.summary}")
        print("\n* A comparison: it gives rows of the table. Run each of the others by itself.")
        return 0
    comparisons = [each for each in benchmarks() if "compare" in each.entry_points]
    if unknown := [name for name in options.names if named(name) not in comparisons]:
        parser.error(f"no comparison is called {', '.join(unknown)}. See --list.")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    chosen = [each for name in options.names if (each := named(name))]
    return run_table(chosen or comparisons, Setup(options.peers.absolute(), options.data))


def run_table(comparisons: Sequence[Benchmark], setup: Setup) -> int:
    load = os.getloadavg()[0]
    rows, skipped, failed = [], [], []
    for benchmark in comparisons:
        name, began = benchmark.name, time.monotonic()
        print(f"Running {name}.", file=sys.stderr)
        try:
            for row in benchmark.load().compare(setup):
                rows.append(row)
                print("  ", " | ".join(filter(None, row.cells())), file=sys.stderr)
        except Skipped as reason:
            skipped.append(f"`{name}` was skipped: {reason}")
        except Exception:  # Minutes of other benchmarks' results are worth keeping.
            traceback.print_exc()
            failed.append(f"`{name}` failed.")
        print(f"   That took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    about = f"On {hardware()}. The load average was {load:.1f} at the start."
    print(markdown(rows), about, *skipped, *failed, sep="\n\n")
    if failed or any(row.is_met is False for row in rows):
        return 1
    return 3 if skipped else 0


if __name__ == "__main__":
    sys.exit(main())
