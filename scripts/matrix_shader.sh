#!/bin/sh
# matrix_shader.sh compile|check GLSLC [NAME]
# Debian 12's glslc lacks GL_KHR_cooperative_matrix, so the SPIR-V of the shaders named *_matrix is kept in
# the repository. `compile` makes it again, with a glslc that has the extension, such as conda-forge's shaderc.
# `check`, with any glslc, fails if a shader has changed since. NAME picks one shader.
set -eu

src=$(dirname "$0")/../src

# Of the preprocessed source, so that comments, layout and unused macros do not count.
digest() {
    source=$("$1" --target-env=vulkan1.1 -I "$src" -w -E "$shader.comp")
    printf '%s\n' "$source" | grep -v '^ *#' | tr -d '[:space:]' | sha256sum | cut -d ' ' -f 1
}

for file in "$src"/backend/vulkan/shaders/${3-*_matrix}.comp; do
    shader=${file%.comp}
    case ${1-}:$# in
    compile:[23])
        "$2" --target-env=vulkan1.1 -I "$src" -O -o "$shader.spv" "$shader.comp"
        digest "$2" >"$shader.sha256"
        ;;
    check:[23]) [ "$(digest "$2")" = "$(cat "$shader.sha256")" ] ;;
    *) echo "usage: matrix_shader.sh compile|check GLSLC [NAME]" >&2 && exit 2 ;;
    esac
done
