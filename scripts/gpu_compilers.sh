#!/bin/sh
# gpu_compilers.sh install|folder
# Installs the vendors' compilers that the GPU kernels are checked with, or prints their folder if
# they are installed. Neither needs a GPU. This ptxas is the last that takes sm_50 and sm_61.
set -eu

packages="hip-runtime-amd=6.3.3 cuda-nvcc-tools=12.9"
# That HIP has no headers. Installing Debian's would bring a second runtime, so they are only unpacked.
headers=libamdhip64-dev
key=$(echo "$packages $headers" | sha256sum | cut -c1-12)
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
(cd "$folder" && apt-get download -qq $headers 2>/dev/null && dpkg -x ./*.deb headers) ||
    echo "$headers is not at hand, so keel's declarations of HIP will not be checked." >&2
touch "$folder/keel-complete"
