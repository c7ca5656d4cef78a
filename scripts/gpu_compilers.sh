#!/bin/sh
# gpu_compilers.sh install|folder
# Installs the vendors' compilers that the GPU kernels are checked with, or prints their folder if
# they are installed. Neither needs a GPU. This ptxas is the last that takes sm_50 and sm_61.
set -eu

packages="hip-runtime-amd=6.3.3 cuda-nvcc-tools=12.9"
key=$(echo "$packages" | sha256sum | cut -c1-12)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/keel/gpu-compilers-$key

if [ -e "$folder/keel-complete" ]; then
    [ "$1" != folder ] || echo "$folder"
    exit 0
fi
[ "$1" = install ] || exit 0

if ! command -v micromamba >/dev/null || [ "$(uname -m)" != x86_64 ]; then
    echo "Installing hiprtc and ptxas takes micromamba and an x86-64 machine, so the tests of the" \
        "GPU kernels will use the system's own, or be skipped." >&2
    exit 0
fi
echo "Installing hiprtc and ptxas in $folder" >&2
rm -rf "$folder"
# shellcheck disable=SC2086
micromamba create -y -q -p "$folder" --override-channels -c conda-forge $packages
touch "$folder/keel-complete"
