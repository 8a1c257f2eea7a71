"""The study's recipe on one party's data, as a yardstick. Nothing is sent or received."""

from fedward_client.training.learner import Learner
from fedward_core.charter import MIN_PATIENTS
from fedward_core.local import Floats
from fedward_core.messages import Request
from fedward_core.splits import Split
from fedward_strategies.driver import Count, Model, State, Total, drive
from fedward_strategies.recipes.standard.plan import training_stage
from fedward_strategies.recipes.standard.site import training_vector
from fedward_strategies.secure_sum.fixed_point import encode


def alone_logits(learner: Learner, initial: Model) -> Floats:
    """For the learner's test examples. It needs training examples, and ends on another model."""
    # A strategy reconciles sites, and noise hides patients from them. Here there are none.
    plain: dict[str, object] = {"strategy": "fedavg", "strategy_options": {}, "epsilon": None}
    study = learner.study.model_copy(update=plain)
    layout = learner.network.layout
    counts = {
        split: Count(1, cases.patient_count, len(cases))
        for split in (Split.TRAIN, Split.VALIDATION)
        if (cases := learner.cases(split)).patient_count >= MIN_PATIENTS or split == Split.TRAIN
    }

    def source(request: Request, state: State) -> Total:
        learner.use(state.model)
        vector = training_vector(learner, request, study, layout)
        assert vector is not None, "the learner has training examples"
        return Total(request.ring, encode(request.ring, vector))

    learner.use(drive([training_stage(study, layout)], State(initial, counts), source).model)
    return learner.outputs(Split.TEST).logits
