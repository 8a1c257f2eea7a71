"""The licence of the pretrained weights that a study starts from, which binds its release too."""

from fedward_core.study.config import Study


def weights_licence(study: Study) -> str | None:
    """In plain sentences, for a launch and a model card. None for a study from random weights.

    It loads timm, whose own records are the source.
    """
    if study.pretrained is False:
        return None
    unknown = f"No licence is on record for the weights of {study.model}: ask their maker."
    if spec := study.backbone:
        if not spec.licence:
            return unknown
        return f"The publisher of {study.model} gives its licence as {_described(spec.licence)}"
    # A recipe may add a second backbone, which it names among its options.
    further = [name for name in study.recipe_options.values() if isinstance(name, str)]
    licences = {name: _licence_in_timm(name) for name in (study.model, *further)}
    stated = [
        f"timm gives the licence of its weights for {name} as {_described(licence)}"
        for name, licence in licences.items()
        if licence
    ]
    if not licences[study.model]:
        stated.insert(0, unknown)
    if isinstance(study.pretrained, str):
        stated.append("These weights come from a file, whose own licence applies.")
    return " ".join(stated)


def _described(licence: str) -> str:
    is_noncommercial = "nc" in licence.lower().split("-")
    return licence + (", which forbids commercial use." if is_noncommercial else ".")


def _licence_in_timm(name: str) -> str | None:
    import timm

    if name not in (*timm.list_models(), *timm.list_pretrained()):
        return None
    config = timm.models.get_pretrained_cfg(name)
    return config.license if config else None
