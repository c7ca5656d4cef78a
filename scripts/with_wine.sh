#!/bin/sh
# with_wine.sh COMMAND...: runs it with Wine started, in a prefix under build/.
set -eu
# With random addresses, a process's heap now and then lies where Wine must map Windows' own pages.
if [ -z "${WITH_FIXED_ADDRESSES-}" ] && setarch -R true 2>/dev/null; then
    WITH_FIXED_ADDRESSES=1 exec setarch -R "$0" "$@"
fi
WINEPREFIX=$(cd "$(dirname "$0")/.." && pwd)/build/wine
# The unit tests' DLLs: the libraries, and the compiler's own.
WINEPATH="Z:${KEEL_WINDOWS_LIBRARIES:?make sets it}/bin;Z:$(x86_64-w64-mingw32-gcc -print-file-name=)"
export WINEPREFIX WINEPATH WINEDEBUG=-all LC_ALL=C.UTF-8 WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=

mkdir -p "$WINEPREFIX"
wineserver -k || true
wineserver -w
trap 'wineserver -k' EXIT
# Started by a test, the server and its services would hold that test's pipes open.
wineserver -p >/dev/null 2>&1
# Making a new prefix starts dozens of processes, and is safe to repeat.
boot() { wine wineboot >/dev/null 2>&1; }
boot || boot
"$@"
