#!/bin/sh
# with_wine.sh COMMAND...: runs it with Wine started, in a prefix under build/.
set -eu
# Wine exits if it cannot map Windows' shared data at 0x7ffe0000. Debian's has no preloader to reserve
# that page, and Linux starts its heap at random in the GiB above 0x7d000000, so a rare process dies.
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
# Making a new prefix has failed once, for no known reason, and is safe to repeat.
boot() { wine wineboot >/dev/null 2>&1; }
boot || boot
"$@"
