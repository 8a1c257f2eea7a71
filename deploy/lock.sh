#!/usr/bin/env bash
# Locks the image's dependencies, with hashes, from pyproject.toml:
#
#   deploy/lock.sh [cuda|cpu] [options of `uv pip compile`, such as --upgrade]
#
# Versions that are locked already stay, unless pyproject.toml no longer allows them.
set -euo pipefail
cd "$(dirname "$0")/.."
variant=${1:-cuda}
shift || true
case $variant in
    cuda) backend=() index="" ;;
    cpu) backend=(--torch-backend cpu) index="--extra-index-url https://download.pytorch.org/whl/cpu" ;;
    *) echo "Usage: deploy/lock.sh [cuda|cpu] [options of uv pip compile]" >&2 && exit 2 ;;
esac

compile() {
    uv pip compile --quiet --generate-hashes --no-header --no-annotate --only-binary :all: \
        --python-version 3.11 --python-platform x86_64-manylinux_2_36 "$@"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cat deploy/locks/"$variant"{,-torch}.txt 2>/dev/null | grep -v '^--' >"$scratch/all.txt" || true
compile pyproject.toml --output-file "$scratch/all.txt" "${backend[@]}" "$@"

# PyTorch is most of the image. In a layer of its own, it survives a change to anything else.
awk -v torch="$scratch/$variant-torch.txt" -v rest="$scratch/$variant.txt" -v first="$index" '
    BEGIN { if (first) print first > torch }
    /^[a-z]/ { file = /^(torch==|torchvision==|triton==|nvidia-|cuda-)/ ? torch : rest }
    { print > file }' "$scratch/all.txt"
mv "$scratch/$variant"{,-torch}.txt deploy/locks/
echo hatchling | compile - --output-file deploy/locks/build.txt "$@"
