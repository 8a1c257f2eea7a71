"""Does a hospital that took no part grade further from the federation than the members do?

    python -m benchmarks drift/left_out DATA RUN --cache FOLDER

RUN is a simulation with --leave-one-out. Under each of its releases that lacks a site, every
site's test patients are graded as its own home would grade them.
"""

from benchmarks.drift.grade import row
from benchmarks.drift.images import Run, parser
from fedward.simulation.output import Output
from fedward_core.study.release import read_release
from fedward_core.study.splits import Split
from fedward_strategies.drift.federation import federation_distance


def main() -> None:
    given = parser(__doc__).parse_args()
    output = Output(given.run)
    for left_out in read_release(output.release).manifest.charter.sites:
        given.run = output.without(left_out).path
        run = Run(given)
        print(f"Without {left_out}:")
        for name, site in run.sites.items():
            own = None
            if name != left_out:
                trained, whose = run.split(site, Split.TRAIN)
                own = (trained.embeddings, whose.patients)
            outputs, cases = run.split(site, Split.TEST)
            found = federation_distance(outputs, cases.patients, run.calibration, run.study, own)
            print(row(f"  {name}, {'member' if own else 'left out'}", found))
