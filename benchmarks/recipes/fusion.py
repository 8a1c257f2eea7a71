"""What `fusion` adds to the standard recipe, which is its base.

python -m benchmarks recipes/fusion DATA/retina/decision.yaml --cache FOLDER
"""

from benchmarks.recipes.arms import PLAIN, compare_arms


def main() -> None:
    costs = {f"c={c}": {"recipe": "fusion", "recipe_options": {"c": c}} for c in (1, 0.3, 3)}
    compare_arms(__doc__, {"standard": PLAIN} | costs)
