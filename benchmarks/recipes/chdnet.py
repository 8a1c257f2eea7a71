"""chdnet's feedback cell and learned variance, on and off, and what its uncertainty finds.

    python -m benchmarks recipes/chdnet STUDY --cache FOLDER [--leave-out]

Whole studies, with noise. The AUC is for the last class: the mean over sites, each under its own
model. `--leave-out` also trains without each site in turn, and scores all of that site's patients.
"""

from collections import defaultdict

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from benchmarks.recipes.paired import Scores, auc_table, patients_of
from fedward_client.recipes.chdnet.report import box_rates
from fedward_core.progress import silent
from fedward_core.study.splits import Split
from fedward_strategies.statistics.baselines import distances

ARMS = {
    "standard": None,
    "cell": {"learned_variance": False},
    "variance": {"feedback": 0},
    "both": {},
}


def diagnoses(name, learner, logits, split=Split.TEST) -> Scores:
    odds = learner.network.task.log_odds(logits)[:, -1]
    return Scores(patients_of(name, learner, split), learner.true_cases(split).truth[:, -1], odds)


def doubts(learner, state) -> dict:
    """Of the test examples, under the shared model of `state`, which must have both ideas."""
    learner.use(state.model)
    outputs, inputs = learner.outputs(Split.TEST), learner.head_inputs(Split.TEST)
    of_sigma = state.descents["train"].coefficients[-1, :-1]
    return {
        "The softmax": -learner.network.task.probabilities(outputs.logits).max(1),
        "Dropout variance": outputs.uncertainty,
        "The learned sigma": inputs @ of_sigma,
        "The embedding's distance": distances(outputs.embeddings, state.scaling),
    }


def by_doubt(table, parts) -> None:
    """`parts` are patients, what the doubts are to find among them, and the doubts."""
    for kind in parts[0][2]:
        table[kind].append([Scores.joined([Scores(p, found, d[kind]) for p, found, d in parts])])


def main() -> None:
    parser = task_arguments(__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--leave-out", nargs="*", choices=ARMS, default=[], help="for these arms")
    given = parser.parse_args()
    own, shared, left_out, errors, strangers = (defaultdict(list) for _ in range(5))
    for arm in given.arms:
        recipe = {} if ARMS[arm] is None else {"recipe": "chdnet", "recipe_options": ARMS[arm]}
        task, covered = CachedTask(given.study, given.cache, given.set | recipe), []
        for seed in given.seeds:
            run = task.run(seed)
            sites = run.learners.items()
            own[arm].append([diagnoses(n, e, e.own_logits(Split.TEST, 1)) for n, e in sites])
            shared[arm].append([diagnoses(n, e, e.outputs(Split.TEST).logits) for n, e in sites])
            covered.append(run.state.evaluation.levels[-1].coverage.value)
            if arm != "both":
                continue
            parts = []
            for name, each in sites:
                said = each.outputs(Split.TEST).logits.argmax(1)
                wrong = said != each.true_cases(Split.TEST).truth.argmax(1)
                parts.append((patients_of(name, each), wrong, doubts(each, run.state)))
            by_doubt(errors, parts)
        print(f"{arm}: the shared sets' coverage is {np.mean(covered):.1%}", flush=True)
        if arm == "both" and task.network.finds_boxes:
            tested = [sample for _, each in sites for sample in each.samples(Split.TEST)]
            print(*box_rates(each.loaded_network(), tested, silent), flush=True)
        for site in task.datasets if arm in given.leave_out else ():
            others = {name: each for name, each in task.datasets.items() if name != site}
            without, learner = task.run(seed, datasets=others, until="scale"), run.learners[site]
            learner.use(without.state.model)
            splits = (Split.TRAIN, Split.TEST)
            scored = [diagnoses(site, learner, learner.outputs(s).logits, s) for s in splits]
            left_out[arm] = [[*(left_out[arm] or [[]])[0], Scores.joined(scored)]]
            if arm == "both":
                parts = []
                for name, each in (*without.learners.items(), (site, learner)):
                    patients, found = patients_of(name, each), doubts(each, without.state)
                    parts.append((patients, np.full(len(patients), name == site), found))
                by_doubt(strangers, parts)
    tables = {
        "Each site's own model": own,
        "The shared model": shared,
        "At a site that was left out": left_out,
        "Finding the errors": errors,
        "Finding the left-out site": strangers,
    }
    print(*(auc_table(title, arms) for title, arms in tables.items() if arms), sep="\n")
