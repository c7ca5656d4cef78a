#!/bin/sh
# source_digest.sh FILE
# Writes a C file with a digest of keel's sources. Run it at the root of the repository.
set -eu
digest=$(find include src -type f ! -name '.*' ! -name '*~' | LC_ALL=C sort | xargs sha256sum | sha256sum)
echo "const char build_digest[] = \"${digest%% *}\";" >"$1"
