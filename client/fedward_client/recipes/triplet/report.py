"""Under `triplet`: whether there was any pre-training, and what this site's clips gave to it."""

from typing import Self

from fedward_client.evaluation.sections import FinishedStudy, ReportSection
from fedward_core.report import render
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Manifest
from fedward_strategies.recipes.triplet.options import Options


class Pretraining(ReportSection):
    """What a site's clips gave to pre-training."""

    FILE = "pretraining"

    took_place: bool
    clips: int
    frames: int
    without_lesion: int | None
    """None without a lesion model."""
    unlike: int
    anchors: int
    patients: int
    """Those who have an anchor."""

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        charter, learner = finished.manifest.charter, finished.learner
        options = Options.of(charter.study)
        if not options.pretrain_rounds or charter.keeps_model:
            return None
        from fedward_strategies.recipes.triplet.anchors import clips_of, usable

        clips = clips_of(learner, options)
        has_model = any(clip.footage.shows_lesion for clip in clips)
        return cls(
            took_place=learner.loaded_network().was_pretrained,
            clips=len(clips),
            frames=sum(len(clip.footage.numbers) for clip in clips),
            without_lesion=sum(clip.without_lesion for clip in clips) if has_model else None,
            unlike=sum(clip.unlike for clip in clips),
            anchors=sum(len(clip.anchors) for clip in usable(clips)),
            patients=len({clip.sample.patient for clip in usable(clips)}),
        )

    def html(self, manifest: Manifest) -> str:
        return render(
            __package__,
            "report.html",
            found=self,
            options=Options.of(manifest.charter.study),
            least_sites=manifest.charter.min_cohort,
            least_patients=MIN_PATIENTS,
        )
