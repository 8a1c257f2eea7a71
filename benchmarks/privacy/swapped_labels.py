"""How often a study stops when one site's two most serious classes are exchanged, or none are."""

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from fedward_core.protocol.messages import Code, Refusal


def main() -> None:
    given = task_arguments(__doc__).parse_args()
    task = CachedTask(given.study, given.cache, given.set)
    last = len(task.study(0).classes) - 1
    for site in (None, *task.datasets):
        datasets = site and task.relabelled(site, {last: last - 1, last - 1: last})
        stopped = 0
        for seed in (seeds := given.seeds if site else range(3 * len(given.seeds))):
            try:
                task.run(seed, datasets=datasets, until="agree")
            except Refusal as refusal:
                stopped += refusal.code == Code.LABELS_DISAGREE
        print(f"swapped at {site or 'no site'}: stopped in {stopped} of {len(seeds)}", flush=True)


if __name__ == "__main__":
    main()
