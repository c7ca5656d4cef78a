#!/bin/sh
# references.sh install|folder
# Installs the programs that keel is compared with, or prints their folder if they are installed.
# They take over 2 GB, so clones share them, in a cache folder named after the pinned list.
set -eu

scripts=$(cd "$(dirname "$0")" && pwd)
list=$scripts/../tests/requirements-conda.txt
key=$(sha256sum <"$list" | cut -c1-12)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/keel/references-$key

if [ "$1" = folder ]; then
    [ ! -e "$folder/keel-complete" ] || echo "$folder"
    exit 0
fi

if [ ! -e "$folder/keel-complete" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not installed, so the comparisons with PyTorch and llama.cpp will be" \
            "skipped. Install it and run \`make references\` to have them." >&2
        exit 0
    fi
    echo "Installing PyTorch and llama.cpp in $folder" >&2
    rm -rf "$folder"
    micromamba create -y -q -p "$folder" --override-channels -c conda-forge -f "$list"
    touch "$folder/keel-complete"
fi
"$scripts/python.sh" -c 'import torch, transformers'
