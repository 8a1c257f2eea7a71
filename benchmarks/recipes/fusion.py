"""What `fusion` adds to the standard recipe, which is its base.

python -m benchmarks recipes/fusion DATA/retina/decision.yaml --cache FOLDER
"""

from benchmarks.recipes.arms import compare_arms


def main() -> None:
    compare_arms(__doc__, {"standard": {}, "fusion": {"recipe": "fusion"}})
