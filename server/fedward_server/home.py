"""The coordinator's home: its keys, its ledger and the evidence of each study."""

from dataclasses import dataclass
from pathlib import Path

from fedward_core.identity import Identity
from fedward_strategies.evidence import StudyFiles


@dataclass(frozen=True)
class CoordinatorHome:
    path: Path

    @property
    def tls(self) -> Path:
        return self.path / "tls"

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.jsonl"

    def identity(self) -> Identity:
        # Uploads and seeds give every sum, so only the owner may enter.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Identity.at(self.path / "keys" / "signing.pem")

    def study(self, charter_digest: str) -> StudyFiles:
        return StudyFiles(self.path / "studies" / charter_digest[:16])

    def studies(self) -> list[StudyFiles]:
        return [
            StudyFiles(path.parent) for path in sorted(self.path.glob("studies/*/charter.json"))
        ]
