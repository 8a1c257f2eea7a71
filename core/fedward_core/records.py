"""The typed, immutable record that every stored or signed thing is made of."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from fedward_core.errors import FedwardError
from fedward_core.files import sha256, write_atomic

Hex32 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
"""32 bytes in hexadecimal: a SHA-256 digest, a public key or a seed."""
Signature = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")]


class Record(BaseModel):
    """An immutable, validated set of fields that is saved as JSON and can be hashed."""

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


class NumerousRecord(Record):
    """One that a site holds for each image.

    Pydantic notes in every instance which fields were given, in a set that outweighs them. These
    all share one, which says that every field was.
    """

    def model_post_init(self, context: object) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _every_field(type(self)))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copied = super().model_copy(update=update, deep=deep)
        copied.model_post_init(None)
        return copied


@cache
def _every_field(kind: type[Record]) -> set[str]:
    return set(kind.model_fields)


class StoredRecord(Record):
    """A record whose hash or signature must hold for as long as anyone keeps it.

    One that was read from JSON encodes as that JSON, whatever fields its class has gained since.
    A field that is added later therefore needs only a default that means what its absence meant.
    """

    # A slot is neither compared nor copied, so a changed copy encodes as itself.
    __slots__ = ("_stored",)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_stored(
        cls, given: Any, validate: Callable[[Any], Self], info: ValidationInfo
    ) -> Self:
        record = validate(given)
        if info.mode == "json" and isinstance(given, dict):
            object.__setattr__(record, "_stored", given)
        return record

    @model_serializer(mode="wrap", when_used="json")
    def _as_stored(self, encode: Callable[[Self], Any]) -> Any:
        try:
            return object.__getattribute__(self, "_stored")
        except AttributeError:
            return encode(self)


class SignedRecord(StoredRecord):
    """A record that a party signs."""

    TAG: ClassVar[str]
    """Signed with the record, so that a signature on one kind cannot serve for another. Stored
    signatures depend on it: never change one."""


def as_keyword(value: Any) -> Any:
    return re.sub(r"[ _]", "-", value.strip().lower()) if isinstance(value, str) else value


KEYWORD = BeforeValidator(as_keyword)
"""For `Annotated`, so that `Per class` reads as `per-class`."""
