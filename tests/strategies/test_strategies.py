from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from fedward_client.training.strategy_state import StrategyState
from fedward_core.errors import InputError
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.study.config import STRATEGIES
from fedward_core.study.splits import Split
from fedward_core.training.site import Objective, Update
from fedward_core.training.weights import Role
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult
from fedward_strategies.recipes.base.site import balanced_loss
from fedward_strategies.secure_sum.fixed_point import Part, encode
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.statistics.task import SINGLE_LABEL
from fedward_strategies.strategy import BUILT_IN, strategy_of
from tests.support.in_process import LAYOUT, STUDY
from tests.support.learners import federate, learner_of, pictures, tiny_study

SIZE = LAYOUT.size()
WHOLE = Objective(None, 0.0)
BRIGHT = np.arange(32) % 2 == 0


def study_with(strategy="fedavg", rounds=6, patience=0, **options):
    changes = {"strategy": strategy, "strategy_options": options}
    return STUDY.model_copy(update=changes | {"rounds": rounds, "patience": patience})


def total_of(stage, changes, shares, validation=0.0, absent=()):
    vectors = (
        [
            Part(change, share),
            Part(np.zeros(0)),
            Part(np.zeros(1)),
            Part(np.full(1, validation), share),
        ]
        for change, share in zip(changes, shares, strict=True)
    )
    words = np.sum([encode(stage.ring, vector) for vector in vectors], axis=0, dtype=np.uint32)
    return SumResult(stage.ring, words, absent)


def fresh_state():
    return StudyState(
        GlobalWeights.of(np.zeros(SIZE, np.float32)), dict.fromkeys(Split, Count(3, 100, 100))
    )


def test_the_study_file_offers_exactly_the_built_in_strategies():
    assert tuple(BUILT_IN) == STRATEGIES


@pytest.mark.parametrize(
    ("name", "options", "oracle"),
    [
        ("fedavg", {}, lambda: flower.FedAvg()),
        (
            "fedavgm",
            {"momentum": 0.7, "rate": 0.8},
            lambda: flower.FedAvgM(server_momentum=0.7, server_learning_rate=0.8),
        ),
        ("fedadam", {"eta": 30, "tau": 2}, lambda: flower.FedAdam(eta=0.03, tau=0.002)),
        ("fedyogi", {"eta": 30, "tau": 2}, lambda: flower.FedYogi(eta=0.03, tau=0.002)),
    ],
)
def test_the_coordinators_step_is_flowers(name, options, oracle):
    theirs, random, sizes = oracle(), np.random.default_rng(0), np.array([10, 30, 60])
    stage, state = TrainStage(study_with(name, **options), LAYOUT), fresh_state()
    expected = np.zeros(SIZE)
    for number in range(1, 7):
        changes = random.normal(0.01, 0.05, (3, SIZE))
        is_adaptive = hasattr(theirs, "eta")
        theirs.current_arrays = {"0": expected} if is_adaptive else ArrayRecord([expected])
        replies = [
            SimpleNamespace(
                has_error=lambda: False,
                content=RecordDict(
                    {
                        "arrays": ArrayRecord({"0": Array(expected + change)}),
                        "metrics": MetricRecord({"num-examples": int(size)}),
                    }
                ),
            )
            for change, size in zip(changes, sizes, strict=True)
        ]
        expected = theirs.aggregate_train(number, replies)[0].to_numpy_ndarrays()[0]
        state = stage.fold(state, total_of(stage, changes, sizes / 100))
        assert state.model.weights == pytest.approx(expected, abs=1e-6)
    assert np.abs(expected).max() > 0.05


class Bowl(StrategyState):
    """A site whose loss is a quadratic, trained by plain gradient descent."""

    STEPS = 5

    def __init__(self, study, folder, seed):
        super().__init__(folder)
        random = np.random.default_rng(seed)
        self.study, self.centre = study, random.normal(size=SIZE)
        self.bend = random.uniform(0.1, 2, SIZE)

    def gradient(self, weights):
        return self.bend * (weights - self.centre)

    def train(self, objective, round_number, push):
        weights = self.weights.astype(float)
        for _ in range(self.STEPS):
            weights += push / self.STEPS - self.study.rate_in(round_number) * self.gradient(weights)
        return Update((weights - self.weights).astype(np.float32), 0.0)


def test_scaffold_is_the_papers_algorithm_and_reaches_the_pooled_optimum(tmp_path):
    study = study_with("scaffold", rounds=60).model_copy(update={"learning_rate": 0.2})
    sites = [Bowl(study, tmp_path / str(seed), seed) for seed in range(3)]
    strategy = strategy_of(study, LAYOUT)
    ours, theirs, variates = np.zeros(SIZE, np.float32), np.zeros(SIZE), np.zeros((3, SIZE))
    for number in range(1, 41):
        rate, shared, ends = study.rate_in(number), variates.mean(axis=0), []
        for site, own in zip(sites, variates, strict=True):
            site.weights, end = ours, theirs
            for _ in range(Bowl.STEPS):
                end = end - rate * (site.gradient(end) - own + shared)
            own += (theirs - end) / (Bowl.STEPS * rate) - shared
            ends.append(end)
        theirs = np.mean(ends, axis=0)
        # A restart makes the first site do the round twice.
        strategy.train(sites[0], WHOLE, number)
        ours = ours + np.mean([strategy.train(s, WHOLE, number).change for s in sites], axis=0)
        assert ours == pytest.approx(theirs, abs=1e-4)
    optimum = np.average([s.centre for s in sites], axis=0, weights=[s.bend for s in sites])
    assert ours == pytest.approx(optimum, abs=1e-3)
    assert len(list((tmp_path / "0").iterdir())) == 2


def test_scaffold_recovers_from_a_round_that_lacked_a_site(tmp_path):
    study = study_with("scaffold", rounds=60).model_copy(update={"learning_rate": 0.2})
    sites = [Bowl(study, tmp_path / str(seed), seed) for seed in range(3)]
    stage, state, strategy = TrainStage(study, LAYOUT), fresh_state(), strategy_of(study, LAYOUT)
    while request := stage.next(state):
        number = request.step.round
        present = sites[1:] if number == 2 else sites
        objective = Objective(None, 0.0, request.inputs["after_whole_round"])
        for site in present:
            site.weights = state.model.weights
        changes = [strategy.train(site, objective, number).change for site in present]
        absent = ("a",) * (len(sites) - len(present))
        state = stage.fold(state, total_of(stage, changes, [1 / 3] * len(present), absent=absent))
    optimum = np.average([s.centre for s in sites], axis=0, weights=[s.bend for s in sites])
    assert state.model.weights == pytest.approx(optimum, abs=1e-3)


def one_round(tmp_path, settings, **options):
    learner = learner_of(tiny_study(**settings), tmp_path, BRIGHT)
    loss = balanced_loss(learner.cases(Split.TRAIN), SINGLE_LABEL)
    size = learner.network.layout.size(Role.TRAINED)
    if options.get("push"):
        options["push"] = np.full(size, options["push"], np.float32)
        loss = lambda logits, _: 0 * logits.sum()  # noqa: E731
    return learner.train(Objective(loss, 0.0), 1, **options).change[:size]


@pytest.mark.parametrize("settings", [{"local_epochs": 10}, {"trainable": "head", "folds": 0}])
def test_a_pull_holds_a_site_near_and_a_push_arrives_whole(tmp_path, settings):
    free, held = (np.linalg.norm(one_round(tmp_path, settings, pull=mu)) for mu in (0, 30))
    assert 0 < held < free / 3
    assert one_round(tmp_path, settings, push=0.5) == pytest.approx(0.5, abs=2e-3)


def scanners(study, folder):
    """One site's dark images are brighter than another's bright ones."""
    return [
        learner_of(study, folder / str(n), BRIGHT, pictures(BRIGHT, contrast=40, offset=60 * n))
        for n in range(3)
    ]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_learns_and_keeps_variances_positive(tmp_path, strategy):
    study = tiny_study(strategy=strategy, rounds=4)
    learners = [learner_of(study, tmp_path / name, BRIGHT) for name in "ab"]
    state = federate(learners)
    layout = learners[0].network.layout
    tensors = layout.split(state.model.weights)
    assert min(tensors[t.name].min() for t in layout.tensors if t.role == Role.RUNNING_VARIANCE) > 0
    assert state.training_losses[-1] < state.training_losses[0] / 2


def test_fedbn_keeps_each_sites_normalisation_and_shares_their_mean(tmp_path):
    study = tiny_study(strategy="fedbn", rounds=5, personalise=False, local_epochs=4)
    learners = scanners(study, tmp_path)
    shared = federate(learners).model.weights
    layout = learners[0].network.layout
    own = [each.personalisation().own_weights(shared) for each in learners]
    assert np.mean(own, axis=0) == pytest.approx(shared, abs=1e-3)
    for tensor, values in zip(layout.tensors, layout.split(own[0] - shared).values(), strict=True):
        assert tensor.normalises or not values.any()
    right = [
        [(logits.argmax(axis=1) == BRIGHT).mean() for logits in pair]
        for pair in ((e.outputs(Split.TEST).logits, e.own_logits(Split.TEST, 1)) for e in learners)
    ]
    by_shared, by_own = np.mean(right, axis=0)
    assert by_own > 0.9 > by_shared


def test_a_site_whose_loss_is_nan_withholds_its_update(tmp_path):
    learner = learner_of(tiny_study(strategy="fedadam", rounds=1), tmp_path, BRIGHT)
    learner.network.head.register_forward_hook(lambda *passed: passed[-1] * np.nan)
    with pytest.raises(Refusal, match="withheld its vector, which holds nan") as raised:
        federate([learner])
    assert raised.value.code == Code.OUT_OF_RANGE


@pytest.mark.parametrize("strategy", ["fedavgm", "fedadam", "fedyogi"])
def test_a_step_at_the_coordinator_survives_the_protocol_and_the_audit(make_federation, strategy):
    federation = make_federation(study=study_with(strategy, rounds=3))
    weights = federation.run().state.model.weights
    assert all(np.array_equal(work.release.weights, weights) for work in federation.work.values())
    assert audit(federation.output.coordinator.path, []).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [({"momentun": 0.5}, "Did you mean 'momentum'"), ({"momentum": 1.5}, "less than 1")],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        strategy_of(study_with("fedavgm", **options), LAYOUT)


@pytest.mark.parametrize(
    ("losses", "away", "rounds_run", "released"),
    [
        ([0.1, 0.9, 0.5, 0.6, 0.7, 0.2], (), 5, 2),
        ([0.9, 0.8, 0.9, 0.7, 0.8, 0.6], (), 6, 6),
        # An absent site lowers the summed loss, which must not make its round the best.
        ([0.9, 0.8, 0.1, 0.7, 0.6, 0.5], (3,), 6, 6),
    ],
)
def test_training_stops_early_at_the_best_trained_model(losses, away, rounds_run, released):
    stage, state = TrainStage(study_with(patience=2), LAYOUT), fresh_state()
    while request := stage.next(state):
        number = request.step.round
        absent = ("c",) if number in away else ()
        state = stage.fold(state, total_of(stage, [np.ones(SIZE)], [1], losses[number - 1], absent))
    assert len(state.training_losses) == rounds_run
    assert (state.model.weights == released).all()


def test_a_study_that_stops_early_releases_that_model_and_passes_the_audit(make_federation):
    federation = make_federation(study=study_with(rounds=20, patience=2))
    for work in federation.work.values():
        work.labels[Split.VALIDATION] = np.roll(work.labels[Split.VALIDATION], 1)
    state = federation.run().state
    assert (state.stopped_early, len(state.training_losses)) == (True, 4)
    assert np.array_equal(federation.work["a"].release.weights, state.best.model.weights)
    sites = [federation.output.site(name).path for name in federation.sites]
    assert audit(federation.output.coordinator.path, sites).ok
