"""The backbones that a site has been sent, by their hashes, so that none is sent twice."""

from contextlib import suppress
from pathlib import Path

from fedward_core.files import Bytes, sha256, write_atomic
from fedward_core.training.weights import Layout
from fedward_strategies.consortium.backbone_part import backbone_of, backbone_size, joined

MAX_KEPT = 4


class BackboneStore:
    """Holds those that were used last. Deleting any of them only costs a download."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def completed(self, layout: Layout, digest: str, rest: Bytes) -> bytes | None:
        """The whole initial weights, or None if the site lacks a sound copy of their backbone."""
        path = self._folder / f"{digest}.f32"
        if not path.exists() or sha256(backbone := path.read_bytes()) != digest:
            return None
        path.touch()
        return joined(layout, backbone, rest)

    def keep(self, layout: Layout, weights: Bytes) -> None:
        if not backbone_size(layout):
            return
        backbone = backbone_of(layout, weights)
        with suppress(OSError):  # On a full disk, the study matters more.
            write_atomic(self._folder / f"{sha256(backbone)}.f32", backbone, cached=False)
            kept = sorted(self._folder.glob("*.f32"), key=lambda path: path.stat().st_mtime_ns)
            for path in kept[:-MAX_KEPT]:
                path.unlink()
