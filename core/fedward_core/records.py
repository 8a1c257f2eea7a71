"""The typed, immutable record that every stored or signed thing is made of."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from fedward_core.errors import FedwardError
from fedward_core.files import sha256, write_atomic

Hex32 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
"""32 bytes in hexadecimal: a SHA-256 digest, a public key or a seed."""
Signature = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def canonical(self) -> bytes:
        """The one encoding that is hashed and signed: ASCII JSON, sorted keys, no spaces."""
        fields = self.model_dump(mode="json")
        return json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()

    def digest(self) -> str:
        return sha256(self.canonical())

    def save(self, path: Path, *, private: bool = False) -> None:
        write_atomic(path, self.model_dump_json(indent=1) + "\n", private=private)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "content"
            raise FedwardError(
                f"{path} is damaged or comes from a newer fedward ({place}: {first['msg']}).",
                "Restore it from a backup, or upgrade fedward.",
            ) from error
