"""Runs fedward and its peers side by side, and prints one Markdown table.

Exit 0 if every target was met, 1 if one was missed or a benchmark failed, 3 if one was skipped.
"""

import argparse
import os
import platform
import re
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks.comparison import Setup, Skipped, markdown

# Each module has a function `compare(setup)`, which yields its rows.
BENCHMARKS = {
    "flare": "round_overhead",
    "secagg": "flower_secagg",
    "slow-link": "slow_link",
    "sites": "many_sites",
    "commands": "command_speed",
    "training": "training_speed",
    "cold-start": "cold_start",
    "predict": "predict_speed",
}
PEERS = Path(__file__).resolve().parents[1] / ".venv-peers"


def hardware() -> str:
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{memory:.0f} GiB, Linux, Python {platform.python_version()}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}. Default: all")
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
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}. Choose among: {', '.join(BENCHMARKS)}")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    setup, load = Setup(options.peers.absolute(), options.data), os.getloadavg()[0]
    rows, skipped, failed = [], [], []
    for name in options.names or BENCHMARKS:
        began = time.monotonic()
        print(f"Running {name}.", file=sys.stderr)
        try:
            for row in import_module(f"benchmarks.{BENCHMARKS[name]}").compare(setup):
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
