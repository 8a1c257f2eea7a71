"""The coordinator's home: its keys, its ledger and the evidence of each study."""

from dataclasses import dataclass
from pathlib import Path

from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import LEDGER_FILE
from fedward_strategies.evidence import StudyFiles


@dataclass(frozen=True)
class CoordinatorHome:
    """The paths in a coordinator's home folder."""

    path: Path

    @property
    def tls(self) -> Path:
        return self.path / "tls"

    @property
    def ledger(self) -> Path:
        return self.path / LEDGER_FILE

    @property
    def signing_key(self) -> Path:
        return self.path / "keys" / "signing.pem"

    def identity(self) -> Identity:
        # Uploads and seeds give every sum, so only the owner may enter.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Identity.at(self.signing_key)

    def study(self, charter_digest: str) -> StudyFiles:
        return StudyFiles.within(self.path, charter_digest)

    def licence(self, charter_digest: str) -> Path:
        """What is known of the licence of a study's pretrained weights, if it has any."""
        return self.study(charter_digest).path / "licence.txt"

    def studies(self) -> list[StudyFiles]:
        return [
            StudyFiles(path.parent) for path in sorted(self.path.glob("studies/*/charter.json"))
        ]
