"""Tells an id from what people and anonymisers write where there is none."""

import re
import unicodedata

_PLACEHOLDER = re.compile(
    r"(patient|pat|id)?"
    r"(|x{2,}|0{2,}|9{6,}|na|nan|nil|null|none|noid|noname|nopatientid|unk|unknown|unspecified"
    r"|missing|empty|blank|tbd|not(available|applicable|known|given|set|provided|specified)"
    r"|anon|anonym|anonyme|anonimo|anonymous|anonymi[sz]ed|pseudonymi[sz]ed|deid|deidentified"
    r"|removed|redacted|deleted|hidden|masked|withheld|confidential|dummy|default"
    r"|unbekannt|keineangabe|inconnu|nonrenseigné|desconocido|sindatos|匿名|未知|不详|无|不明)"
    r"(patient|pat|id|patientid)?"
)


def real_id(text: str) -> str:
    """The text, or nothing if it is a placeholder such as `N/A`, `REMOVED` or `00000000`.

    A single `0` is an id, since tables are often numbered from it.
    """
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())
    return "" if _PLACEHOLDER.fullmatch(letters) else text
