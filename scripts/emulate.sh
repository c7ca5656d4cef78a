#!/bin/sh
# Runs keel's CPU code as processors that this machine is not. `make emulate` configures build/ first.
set -eu
cd "$(dirname "$0")/.."
jobs=${JOBS:-$(nproc)}

fail() {
    echo "$1" >&2
    exit 1
}

[ "$(uname -m)" = x86_64 ] || fail "The emulated checks need an x86-64 machine."

# check_aarch64 PROCESSOR TIER...: the harness must pass, having checked exactly these tiers.
check_aarch64() {
    processor=$1
    shift
    echo "-- AArch64, $processor"
    printed=$(qemu-aarch64 -cpu "$processor" build/aarch64/tests/kernel_check) || fail "$printed"
    echo "$printed"
    [ "$(echo "$printed" | grep '^checking')" = "$(printf 'checking %s\n' "$@")" ] ||
        fail "On $processor, the tiers should be: $*"
}

cmake -S . -B build/aarch64 --log-level=WARNING -DKEEL_COMPUTE_ONLY=ON -DKEEL_TESTS=ON \
    -DKEEL_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_EXE_LINKER_FLAGS=-static
cmake --build build/aarch64 -j "$jobs" --target kernel_check
check_aarch64 cortex-a76 portable neon
check_aarch64 cortex-a53 portable

echo "-- Older x86-64"
cmake --build build -j "$jobs" --target keel kernel_check
scripts/python.sh -m pytest -q tests/program/emulated_x86.py

echo "-- Newer x86-64"
if ! grep -qw avx2 /proc/cpuinfo; then
    echo "Skipped: the simulation needs AVX2."
else
    cmake --build build -j "$jobs" --target simulated_kernel_check
    build/tests/simulated_kernel_check avx-vnni avx512-bw avx512 avx512-bf16
fi
