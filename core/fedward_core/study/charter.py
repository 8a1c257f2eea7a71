"""The charter: everything that a site agrees to when it approves a study."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from fedward_core.records import Hex32, StoredRecord
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout

MIN_COHORT = 3
"""With two sites, each could subtract its own vector from the sum and read the other's."""
MAX_SITES = 128
MIN_PATIENTS = 10
"""The fewest patients behind a site, a summed statistic or a released histogram bin."""
MIN_SITE_PATIENTS = -(-MIN_PATIENTS // 2)
"""For a site to contribute from some of its patients only. No cohort is smaller than two, so
MIN_PATIENTS stand behind such a sum whoever is absent, and whatever the coordinator asks."""

SITE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
SiteName = Annotated[str, StringConstraints(pattern=SITE_NAME)]


def study_id(charter_digest: str) -> str:
    return charter_digest[:16]


class Charter(StoredRecord):
    """A study, its roster of keys, its plan of sums and its initial weights. Its hash is its id."""

    format: Literal[1] = 1
    protocol: int = Field(1, ge=1, le=1000)
    """The version of the protocol that the study runs under, which decides its stages."""
    study: Study
    coordinator: Hex32
    sites: dict[SiteName, Hex32] = Field(min_length=2, max_length=MAX_SITES)
    """The roster: each site's public key."""
    quorum: int
    """How many sites must answer a step, by contributing or declining."""
    min_cohort: int = Field(ge=2)
    """How many must contribute. A site approves no charter that asks less than its policy."""
    plan: tuple[tuple[str, int], ...]
    """Each stage's name, and the most rounds that it may take."""
    layout: Layout
    initial_weights: Hex32
    base: Hex32 | None = None
    """In a recalibration, which trains nothing: the hash of the manifest whose model it keeps."""
    unknown_weights: bool = False
    """Whether the initial weights are other than published backbones and the seed's values."""
    plugins: dict[Literal["strategies", "networks"], Hex32] = Field(default_factory=dict)
    """The hash of the code of the study's strategy and network, where either is a plug-in."""

    @property
    def epsilon_spent(self) -> float | None:
        """Under protocol 1, `epsilon` covered the weights alone, which a recalibration keeps."""
        return None if self.base and self.protocol == 1 else self.study.epsilon

    @property
    def starts_from(self) -> str | None:
        """The hash of the manifest that `start_from` names. A recalibration only inherits that."""
        start = self.study.start_from
        return start.manifest if start and not self.base else None

    @property
    def only_tests(self) -> bool:
        """Whether it evaluates its starting release, and neither trains nor calibrates."""
        return bool(self.starts_from) and not (self.study.rounds or self.study.census)

    @property
    def keeps_model(self) -> bool:
        return bool(self.base) or self.only_tests

    @property
    def training_rounds(self) -> int:
        """The most. A recipe may plan its own number, and a sweep has a stage for each setting."""
        if self.base or self.study.census:
            return 0
        planned = [rounds for stage, rounds in self.plan if stage.startswith("train")]
        return max(planned, default=self.study.rounds)

    @property
    def has_tags(self) -> bool:
        """Whether its vectors carry tags, by which the sites verify every sum."""
        return self.protocol > 1
