"""A site's home: its keys, policy, ledger, cache, and all that each study leaves behind."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from fedward_client.data.withdrawn import WITHDRAWN_FILE
from fedward_client.policy import Policy as Policy
from fedward_core.errors import InputError
from fedward_core.files import read_limited
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import LEDGER_FILE
from fedward_core.records import Hex32, Record
from fedward_core.study.census import CENSUS_FILE
from fedward_core.study.charter import Charter, SiteName, study_id
from fedward_core.study.recalibration import BASE_FILE, read_base
from fedward_core.study.release import MANIFEST_FILE, Manifest, manifest_in
from fedward_core.yaml_file import MAX_BYTES, parse_yaml


class Membership(Record):
    """A site's name in its federation, and its coordinator's key and address."""

    format: Literal[1] = 1
    name: SiteName
    coordinator: Hex32
    federation: str = "simulation"
    address: str | None = None
    """The coordinator's, as host:port. None only in a home that 0.1.0's `simulate` wrote."""


class DataSource(Record):
    """The folder of images that a site gives to a study."""

    folder: Path
    site_file: Path | None = None
    """Where the site file is, if the folder is read-only and cannot hold it."""
    cut: tuple[int, int] | None = None
    """For a trial on one folder: which of how many parts of its patients this site holds."""

    def resolved(self) -> "DataSource":
        site_file = self.site_file and self.site_file.resolve()
        return self.model_copy(update={"folder": self.folder.resolve(), "site_file": site_file})


class Approval(Record):
    """A site's consent to one charter, on one set of data."""

    format: Literal[1] = 1
    charter: Charter
    data: DataSource
    data_digest: Hex32
    """Of the images, labels and patients. Sums over data that changed would expose the change."""
    accepted_risks: tuple[str, ...] = ()


class Declining(Record):
    """A site's refusal of a study."""

    format: Literal[1] = 1
    reason: str
    """For the site's own staff. The coordinator learns only that the study is not approved."""


class DriftOutcome(Record):
    """The few fields of a stored drift check that a status needs, read without NumPy."""

    model_config = ConfigDict(extra="ignore")

    time: datetime
    verdict: str
    promise_failed: bool = False

    @property
    def is_alarm(self) -> bool:
        return self.verdict == "drift" or self.promise_failed


@dataclass(frozen=True)
class StudyFolder:
    """All that one study leaves in a site's home."""

    path: Path

    @property
    def approval(self) -> Path:
        return self.path / "approval.json"

    @property
    def offer(self) -> Path:
        """The charter, as the running site stored it when the coordinator offered the study."""
        return self.path / "offer.json"

    @property
    def base(self) -> Path:
        """The signed manifest that came with the offer of a recalibration, or of `start_from`."""
        return self.path / BASE_FILE

    @property
    def declined(self) -> Path:
        """Present while the site refuses the study, whether or not it approved it before."""
        return self.path / "declined.json"

    @property
    def singled_out(self) -> Path:
        """Present from when the other sites say that the study would expose this one, until its
        staff accept that."""
        return self.path / "singled-out"

    @property
    def noise_key(self) -> Path:
        return self.path / "noise.key"

    @property
    def randomised_labels(self) -> Path:
        return self.path / "randomised-labels"

    def erase_noise(self) -> None:
        """However the study ends, so that nobody can take the noise out of its sums."""
        self.noise_key.unlink(missing_ok=True)
        shutil.rmtree(self.randomised_labels, ignore_errors=True)

    @property
    def splits(self) -> Path:
        return self.path / "splits.csv"

    @property
    def patients(self) -> Path:
        return self.path / "patients.json"

    @property
    def steps(self) -> Path:
        return self.path / "steps"

    @property
    def release(self) -> Path:
        return self.path / "release"

    @property
    def calibration(self) -> Path:
        return self.path / "calibration.json"

    @property
    def census(self) -> Path:
        """Present once a census has ended."""
        return self.path / CENSUS_FILE

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def drift(self) -> Path:
        return self.path / "drift"

    def last_drift_check(self) -> DriftOutcome | None:
        checks = map(DriftOutcome.load, self.drift.glob("looks/*.json"))
        return max(checks, key=lambda check: check.time, default=None)

    def has_begun(self) -> bool:
        """Whether the site has been asked for a vector."""
        return any(self.steps.glob("*"))

    def may_be_summed(self) -> bool:
        """An approved study counts before it begins, since it may begin at any moment."""
        return self.approval.exists() and (self.has_begun() or not self.declined.exists())

    def charter(self) -> Charter | None:
        if self.approval.exists():
            return Approval.load(self.approval).charter
        if self.has_release():
            return self.manifest().charter
        return Charter.load(self.offer) if self.offer.exists() else None

    def has_release(self) -> bool:
        return (self.release / MANIFEST_FILE).exists()

    def manifest(self) -> Manifest:
        return manifest_in(self.release)


@dataclass(frozen=True)
class SiteHome:
    """The folder that holds a site's keys, policy, ledger, caches and studies."""

    path: Path

    @property
    def membership(self) -> Path:
        return self.path / "site.json"

    @property
    def signing_key(self) -> Path:
        return self.path / "keys" / "signing.pem"

    @property
    def node_key(self) -> Path:
        return self.path / "keys" / "flower-node.pem"

    @property
    def authority(self) -> Path:
        return self.path / "keys" / "coordinator-ca.pem"

    @property
    def ledger(self) -> Path:
        return self.path / LEDGER_FILE

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def splits(self) -> Path:
        return self.path / "splits.csv"

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def policy_file(self) -> Path:
        return self.path / "policy.yaml"

    @property
    def paused(self) -> Path:
        """Present while the site is to start no work."""
        return self.path / "paused"

    @property
    def withdrawn(self) -> Path:
        return self.path / WITHDRAWN_FILE

    @property
    def disclosures(self) -> Path:
        """What each study has summed, and over whom. It outlasts the studies' own folders."""
        return self.path / "disclosures"

    @property
    def backbones(self) -> Path:
        return self.path / "backbones"

    @property
    def gpu_seen(self) -> Path:
        return self.path / "gpu-seen"

    @property
    def in_use(self) -> Path:
        return self.path / "in-use.json"

    @property
    def pacs(self) -> Path:
        return self.path / "pacs"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics"

    def member(self) -> Membership:
        if not self.membership.is_file():
            raise InputError(
                f"{self.path} is not a site's home: it has no {self.membership.name}.",
                "Check --home, or make one with: fedward site join INVITATION. "
                "After a simulation, a site's home is OUT/sites/NAME.",
            )
        return Membership.load(self.membership)

    def address(self) -> str:
        if (address := self.member().address) is None:
            raise InputError(
                f"{self.path} belongs to a simulation, and has no coordinator to reach.",
                "Make a home of its own with: fedward site join INVITATION",
            )
        return address

    def policy(self) -> Policy:
        """Read at every use, so that an edit needs no restart."""
        path, remedy = self.policy_file, "Check that this is the policy file."
        return _parsed_policy(read_limited(path, "policy file", MAX_BYTES, remedy), path)

    def identity(self) -> Identity:
        # The home holds patient ids and pixels, so only its owner may enter it.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Identity.at(self.signing_key)

    def study(self, charter_digest: str) -> StudyFolder:
        return StudyFolder(self.path / "studies" / study_id(charter_digest))

    def base(self, charter: Charter) -> Manifest | None:
        return self.earlier_release(charter) if charter.base else None

    def earlier_release(self, charter: Charter) -> Manifest | None:
        """A recalibration's base, or the release that `start_from` names."""
        signed = read_base(charter, self.study(charter.digest()).path)
        return signed.manifest if signed else None

    def base_study(self, charter: Charter) -> StudyFolder | None:
        """The study that trained a recalibration's model, if this site was in it."""
        if (base := self.base(charter)) is None:
            return None
        folder = self.study(base.charter.digest())
        took_part = folder.approval.exists() or self.member().name in base.charter.sites
        return folder if took_part else None

    def studies(self) -> list[StudyFolder]:
        return [StudyFolder(path) for path in sorted(self.path.glob("studies/*/"))]


@lru_cache(maxsize=16)
def _parsed_policy(content: bytes, path: Path) -> Policy:
    """A site asks for its policy several times a request, and YAML is slow to parse."""
    return parse_yaml(content, path, Policy, "policy file")
