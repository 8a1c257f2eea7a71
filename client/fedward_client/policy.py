"""A site's policy: the terms on which it takes part. The hospital edits it as a YAML file."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedward_core.records import KEYWORD, Record
from fedward_core.study.charter import MIN_COHORT, MIN_PATIENTS, SiteName


class Policy(Record):
    """Each description is also the comment above its key in the file."""

    min_cohort: int = Field(
        MIN_COHORT,
        ge=2,
        description="The fewest sites in any sum that this site joins.\n"
        "With 2, the other site can subtract its own part and read this one's.",
    )
    min_patients: int = Field(
        MIN_PATIENTS,
        ge=1,
        description="The fewest labelled patients with which it takes part. With fewer, a recipe\n"
        "that learns without labels takes its pictures alone, if this many patients train.",
    )
    allow_absent_sites: bool = Field(
        False,
        description="Whether it may approve a study that goes on while some sites are away.\n"
        "A dishonest coordinator could then isolate this site's update.",
    )
    max_share: float = Field(
        0.8,
        ge=0.5,
        le=1,
        description="The largest share of a study's patients that this site may have. Over it,\n"
        "the study waits after the count, as each sum would be nearly this site's own.",
    )
    departed_sites: tuple[SiteName, ...] = Field(
        (),
        description="Sites that have left the federation for good, as in [north, east].\n"
        "Any other must agree before a study that it was in is repeated without it.",
    )
    allow_unknown_weights: bool = Field(
        False,
        description="Whether it may approve a study whose starting weights it cannot verify.\n"
        "Crafted weights can draw patients' data out of a sum.",
    )
    allow_repeatable_noise: bool = Field(
        False,
        description="Whether it may approve a study whose noise follows from its seed.\n"
        "Anyone can take such noise off again, so it is for simulations only.",
    )
    max_epsilon: float | None = Field(
        None,
        gt=0,
        description="If set, it approves only differentially private studies,\n"
        "whose epsilons add up to at most this.",
    )
    share_drift_verdict: bool = Field(
        False, description="Whether the coordinator may see the one-word drift verdict."
    )
    drift_inbox: Path | None = Field(
        None, description="A folder of new images that the running site checks for drift."
    )
    drift_every_days: float = Field(7, ge=1, le=3650, description="How often it does so.")
    drift_study: str | None = Field(
        None, description="The study whose model does so, by name or id. Blank: the release in use."
    )
    device: Annotated[Literal["auto", "cpu", "cuda"], KEYWORD] = Field(
        "auto",
        description="Where every command computes: cpu, cuda, or auto for a GPU if there is one.\n"
        "Under auto, a GPU that was there before and has gone is a fault.\n"
        "This key alone needs a restart.",
    )
    format: int = Field(1, ge=1, le=1, description="The version of this file's format.")

    @field_validator("max_epsilon", "drift_inbox", "drift_study", mode="before")
    @classmethod
    def _blank_is_none(cls, value: Any) -> Any:
        return None if value in ("", "~", "null") else value

    @field_validator("departed_sites", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return ([value] if value else []) if value is None or isinstance(value, str) else value

    def as_yaml(self) -> str:
        lines = ["# This site's policy. A change counts from the coordinator's next request."]
        for key, value in self.model_dump(mode="json").items():
            comment = str(Policy.model_fields[key].description).splitlines()
            text = "" if value is None else json.dumps(value, ensure_ascii=False)
            lines += ["", *(f"# {line}" for line in comment), f"{key}: {text}".rstrip()]
        return "\n".join(lines) + "\n"
