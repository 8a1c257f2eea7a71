"""What the terms, the model card and the reports say of each task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from fedward_core.report.formatting import interval, listed, percent, stated_percent, two_places
from fedward_core.report.opening import Tile
from fedward_core.study.config import Study
from fedward_core.study.release import Figure
from fedward_strategies.shared_results import MEASURES, Measure
from fedward_strategies.tasks.outlines import MIN_DICE
from fedward_strategies.tasks.scored import estimate_in

STRUCTURES_NAMED = 3
Finding = tuple[str, list[Tile]]

_DICE = Measure(
    "Dice", "the overlap of the model's outline and the true one, from 0 to 1", "number"
)
_BOUNDARY = "the mean gap between the two boundaries, where the structure was found"
_OF_OUTLINES = {
    "dice": _DICE,
    "boundary_mm": Measure("Boundary distance, mm", _BOUNDARY, "amount"),
    "boundary_pixels": Measure("Boundary distance, pixels", _BOUNDARY, "amount"),
}


class Wording(ABC):
    """One task's sentences. Classification's are those of the pages themselves."""

    main: str
    """The measure that says how good the model is."""
    reference: float
    """Where a plot of `main` has its dotted line."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.confidence = stated_percent(study.confidence)

    @property
    @abstractmethod
    def aim(self) -> str:
        """What the model does, after "a model that"."""

    @property
    @abstractmethod
    def output(self) -> str: ...

    @property
    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """The task's own, in the order of a table."""

    @property
    @abstractmethod
    def limits(self) -> list[str]: ...

    @abstractmethod
    def findings(self, figures: Sequence[Figure]) -> Iterator[Finding]:
        """How good the model is, for a report's first screen."""

    def title(self, figure: Figure) -> str:
        title = self.measures[figure.measure].title
        return f"{title}, {figure.of}" if figure.of else title

    def shown(self, figures: Sequence[Figure]) -> list[Figure]:
        """In the order of `measures`, without a total that only repeats its one part."""
        parts = [each.measure for each in figures if each.of]
        kept = (each for each in figures if each.of or parts.count(each.measure) != 1)
        return sorted(kept, key=lambda each: list(self.measures).index(each.measure))


class OutlineWording(Wording):
    """Of segmentation."""

    main, reference = "dice", MIN_DICE

    @property
    def aim(self) -> str:
        return f"outlines {listed(self.study.classes, most=100)}"

    @property
    def output(self) -> str:
        return (
            "For each image, an outline of each structure and a margin around it. By conformal "
            f"risk control, the margin holds {self.confidence} of the structure on average."
        )

    @property
    def measures(self) -> dict[str, Measure]:
        return _OF_OUTLINES | {
            "dice_gain": Measure("Gain in Dice", MEASURES["gain"].meaning, "difference"),
            "missed": Measure(
                "Missed", "images with the structure whose outline does not touch it"
            ),
            "false_outlines": Measure(
                "False outlines", "images without the structure that got an outline of it"
            ),
            "coverage": Measure("Coverage", "the share of the structure that lay in its margin"),
            "margin_size": Measure(
                "Margin's size", "its area, as a multiple of the structure's", "amount"
            ),
            "referral": Measure(
                "Referred", "images that were unfamiliar, or had a margin but no outline"
            ),
        }

    @property
    def limits(self) -> list[str]:
        return [
            "It outlines only its structures, and diagnoses nothing. An image without an outline "
            "may still show disease.",
            "The margin holds its share of a structure on average. It can miss one altogether.",
        ]

    def findings(self, figures: Sequence[Figure]) -> Iterator[Finding]:
        found = {n: each for n in self.study.classes if (each := estimate_in(figures, "dice", n))}
        worst = sorted(found, key=lambda name: found[name].value)[:STRUCTURES_NAMED]
        if worst:
            said = listed(f"{_DICE.text(found[name])} for {name}" for name in worst)
            yield (
                f"The {'lowest ' * (len(found) > len(worst))}Dice is {said}. That is "
                f"{_DICE.meaning}, on images that show the structure.",
                [Tile(two_places(found[name].value), f"Dice, {name}") for name in worst],
            )
        for name in worst:
            if false := estimate_in(figures, "false_outlines", name):
                yield (
                    f"Of the images without any {name}, {interval(false)} got a false outline.",
                    [Tile(percent(false.value), f"false outlines of {name}")],
                )
        if held := estimate_in(figures, "coverage"):
            yield (
                f"The margin around the outline held {interval(held)} of the structure, against a "
                f"promise of {self.confidence}.",
                [Tile(percent(held.value), "of the structure within its margin")],
            )


class NumberWording(Wording):
    """Of regression."""

    main, reference = "mae", 0.0

    @property
    def aim(self) -> str:
        return f"estimates {self.study.target} for each {self._unit}"

    @property
    def output(self) -> str:
        number = (
            f"For each {self._unit}, a value with a conformal interval, which holds the truth for "
            f"{self.confidence} of patients."
        )
        if not self.study.positive:
            return number
        return (
            f"{number} Besides, whether it is {self.study.positive[0]}: negative, positive, "
            f"undecided or cannot assess. {stated_percent(self.study.promised_sensitivity)} of "
            "positive calibration patients are not ruled out, and "
            f"{stated_percent(self.study.specificity)} of negative ones are not called positive."
        )

    @property
    def measures(self) -> dict[str, Measure]:
        return {
            "mae": Measure("Mean error", "how far the value was from the truth", "amount"),
            "mae_gain": Measure("Fall in mean error", MEASURES["gain"].meaning, "amount"),
            "bias": Measure("Bias", "the value minus the truth, on average", "amount"),
            "auc": MEASURES["auc"],
            "coverage": Measure("Coverage", "how often the interval held the truth"),
            "half_width": Measure("Interval's reach", "to either side of the value", "amount"),
            "referral": Measure("Not assessed", "unfamiliar, or with nothing to measure"),
        }

    @property
    def limits(self) -> list[str]:
        return [
            f"It estimates {self.study.target} and nothing else, and errs towards the mean. Its "
            "intervals hold less often for patients with extreme values."
        ]

    def findings(self, figures: Sequence[Figure]) -> Iterator[Finding]:
        measures = self.measures
        if error := estimate_in(figures, "mae"):
            said = measures["mae"].text(error)
            yield (
                f"Its value of {self.study.target} was off by {said} on average.",
                [Tile(said.partition(" ")[0], f"mean error of {self.study.target}")],
            )
        if held := estimate_in(figures, "coverage"):
            reach = estimate_in(figures, "half_width")
            wide = f" It reaches {reach.value:.3g} to either side." if reach else ""
            yield (
                f"Its interval held the truth for {interval(held)}, against a promise of "
                f"{self.confidence}.{wide}",
                [Tile(percent(held.value), "of intervals held the truth")],
            )
        if (left := estimate_in(figures, "referral")) and left.value:
            yield f"It could not assess {interval(left)}.", []

    @property
    def _unit(self) -> str:
        return self.study.unit_in_words


class EjectionWording(NumberWording):
    """Of the ejection fraction."""

    @property
    def aim(self) -> str:
        return f"outlines the left ventricle and measures each {self._unit}'s ejection fraction"

    @property
    def measures(self) -> dict[str, Measure]:
        return super().measures | _OF_OUTLINES

    @property
    def limits(self) -> list[str]:
        return [
            *super().limits,
            "It needs apical views, and does not check which view a file shows.",
            "The finding of beats in a loop has not been validated on real video. The intervals "
            "hold for loops only if loops calibrated them, and likewise for a single view.",
        ]
