"""What a site knows of the weights that a study starts from, before and after it has them."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedward_client.home import SiteHome
from fedward_core.files import Bytes, sha256, write_atomic
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.study.charter import Charter
from fedward_core.training.weights import Weights
from fedward_strategies.starting_weights import PUBLISHED, unexplained

if TYPE_CHECKING:
    from fedward_strategies.nn.network import Network


def has_unknown_weights(home: SiteHome, charter: Charter) -> bool:
    """An earlier release's are known to a site that holds it, or whose peers do."""
    if charter.study.census or (base := home.earlier_release(charter)) is None:
        return charter.unknown_weights
    if charter.starts_from and charter.unknown_weights:
        return True
    if home.identity().public_key in base.charter.sites.values():
        return not home.study(base.charter.digest()).has_release()
    return base.charter.unknown_weights or not charter.sites.items() & base.charter.sites.items()


def keep_positions(home: SiteHome, payload: Bytes) -> None:
    """Store an offer's payload, if it is the position embedding of a published backbone."""
    digest = sha256(payload)
    if any(each.positions == digest for each in PUBLISHED.values()):
        write_atomic(_positions(home, digest), payload)


def require_approved_start(
    home: SiteHome, charter: Charter, seeded: "Network", weights: Weights
) -> None:
    """Before the first sum. `seeded` is from `seeded_network`, with nothing written to it yet."""
    if charter.base or charter.starts_from or charter.unknown_weights:
        return
    config = getattr(seeded.backbone, "pretrained_cfg", {})
    published = PUBLISHED.get(f"{config.get('architecture')}.{config.get('tag')}")
    path = _positions(home, published.positions) if published and published.positions else None
    positions = path.read_bytes() if path and path.exists() else b""
    if parts := list(unexplained(seeded, weights, positions)):
        source = "a published backbone and the seed" if charter.study.pretrained else "the seed"
        raise Refusal(
            Code.OUTSIDE_PLAN,
            f"The initial weights do not come from {source}, as the terms said: see "
            f"{', '.join(parts[:3])}. Either they were altered, or the coordinator has other "
            "versions of fedward, PyTorch and timm.",
        )


def _positions(home: SiteHome, digest: str) -> Path:
    return home.path / "published" / f"{digest}.f32"
