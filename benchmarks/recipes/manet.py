"""What `manet`'s unlabelled images and its attention add to the standard recipe.

python -m benchmarks recipes/manet DATA/retina/decision.yaml --cache FOLDER --percents 2 5 15
"""

from benchmarks.recipes.arms import PLAIN, compare_arms

OPTIONS = {
    "standardised": {"attention": False, "unlabelled_weight": 0},
    "guessed": {"attention": False},
    "bolder": {"attention": False, "threshold": 0.6},
    "lighter": {"attention": False, "unlabelled_weight": 0.3},
    "manet": {},
}
"""Unlabelled images only standardise the features; they are guessed at; attention joins."""


def main() -> None:
    arms = {name: {"recipe": "manet", "recipe_options": each} for name, each in OPTIONS.items()}
    compare_arms(__doc__, {"standard": PLAIN} | arms)
