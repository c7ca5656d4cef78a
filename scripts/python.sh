#!/bin/sh
# Runs Python with the pinned packages, installing them first if need be: in the references'
# environment once `make references` has made it, and otherwise in build/venv.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
folder=$("$root/scripts/references.sh" folder)

if [ -n "$folder" ]; then
    requirements=$root/tests/requirements-references.txt
    export LLAMA_CPP_BIN="${LLAMA_CPP_BIN:-$folder/bin}"
else
    requirements=$root/tests/requirements.txt
    folder=$root/build/venv
    if [ ! -x "$folder/bin/pip" ] || [ ! -x "$folder/bin/python" ]; then
        python3 -c 'import sys; sys.version_info < (3, 11) and sys.exit(
            "The tests need Python 3.11 or later. `make references` brings its own.")'
        python3 -m venv --clear "$folder"
    fi
fi

pins=$(cat "$root/tests/requirements.txt" "$requirements" | sha256sum)
if [ "$(cat "$folder/keel-pins" 2>/dev/null)" != "$pins" ]; then
    echo "Installing Python packages in $folder" >&2
    export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
    "$folder/bin/python" -m pip install -q -r "$requirements" >&2
    echo "$pins" >"$folder/keel-pins"
fi
exec "$folder/bin/python" "$@"
