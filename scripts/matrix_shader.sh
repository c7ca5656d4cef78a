#!/bin/sh
# matrix_shader.sh compile|check GLSLC
# Debian 12's glslc lacks GL_KHR_cooperative_matrix, so that shader's SPIR-V is kept in the repository.
# `compile` makes it again, with a glslc that has the extension, such as conda-forge's shaderc.
# `check`, with any glslc, fails if the shader has changed since.
set -eu

src=$(dirname "$0")/../src
shader=$src/backend/vulkan/shaders/matmul_matrix

# Of the preprocessed source, so that comments, layout and unused macros do not count.
digest() {
    source=$("$1" --target-env=vulkan1.1 -I "$src" -w -E "$shader.comp")
    printf '%s\n' "$source" | grep -v '^ *#' | tr -d '[:space:]' | sha256sum | cut -d ' ' -f 1
}

case ${1-}:$# in
compile:2)
    "$2" --target-env=vulkan1.1 -I "$src" -O -o "$shader.spv" "$shader.comp"
    digest "$2" >"$shader.sha256"
    ;;
check:2) [ "$(digest "$2")" = "$(cat "$shader.sha256")" ] ;;
*) echo "usage: matrix_shader.sh compile|check GLSLC" >&2 && exit 2 ;;
esac
