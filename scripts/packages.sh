#!/bin/sh
# packages.sh check|install GROUP...
# Names, or installs, the Debian and Ubuntu packages that the groups need and this machine lacks.
set -eu

# Group, package, and a command that succeeds if it is there. Asking for the tool itself, not dpkg,
# accepts one that was installed in any other way.
needs() {
    cat <<'END'
build build-essential      echo '#include <stdio.h>' | ${CC:-cc} -E -
build cmake                cmake --version
build pkg-config           pkg-config --version
build libjansson-dev       pkg-config jansson
build libpcre2-dev         pkg-config libpcre2-8
build libutf8proc-dev      pkg-config libutf8proc
build libcurl4-openssl-dev pkg-config libcurl
build nettle-dev           pkg-config nettle
build libmicrohttpd-dev    pkg-config libmicrohttpd
build libedit-dev          pkg-config libedit
build libmp3lame-dev       pkg-config lame
build libsndfile1-dev      pkg-config sndfile
build libmpg123-dev        pkg-config libmpg123
build libsoxr-dev          pkg-config soxr
build libjpeg-dev          pkg-config libjpeg
build libpng-dev           pkg-config libpng
build libwebp-dev          pkg-config libwebpdemux
build libexif-dev          pkg-config libexif
build libelf-dev           pkg-config libelf
build libzstd-dev          pkg-config libzstd
build liblz4-dev           pkg-config liblz4
build zlib1g-dev           pkg-config zlib
build libvulkan-dev        pkg-config vulkan
build libjs-markdown-it    test -e "${KEEL_JAVASCRIPT:-/usr/share/javascript}/markdown-it/markdown-it.js"
build libjs-highlight.js   test -e "${KEEL_JAVASCRIPT:-/usr/share/javascript}/highlight.js/highlight.min.js"
build libjs-katex          test -e "${KEEL_JAVASCRIPT:-/usr/share/javascript}/katex/katex.min.js"
build fonts-katex          ls "${KEEL_JAVASCRIPT:-/usr/share/javascript}"/katex/fonts/*.woff2
build clang                clang --version
build glslc                glslc --version
build ca-certificates      ! command -v dpkg || test -s /etc/ssl/certs/ca-certificates.crt
package dpkg-dev           ! command -v dpkg || dpkg-shlibdeps --version
package file               file --version
test  groff-base           groff --version
test  zsh                  zsh --version
test  fish                 fish --version
test  libcmocka-dev        pkg-config cmocka
gpu-check libegl1          test -e "$(${CC:-cc} -print-file-name=libEGL.so.1)"
gpu-check libcmocka-dev    pkg-config cmocka
test  lld                  command -v ld.lld
test  clang-tools          ls /usr/bin/clang-offload-bundler*
test  llvm                 llvm-objdump --version
test  ninja-build          ninja --version
test  mesa-vulkan-drivers  ls /usr/share/vulkan/icd.d/lvp_icd*.json
test  vulkan-validationlayers ls /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json
test  sox                  sox --version
test  mpg123               mpg123 --version
test  python3-venv         python3 -c 'import ensurepip, venv'
test  chromium             command -v chromium || grep -qi ubuntu /etc/os-release # only a snap there
emulate qemu-user          qemu-aarch64 --version && qemu-x86_64 --version
emulate gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc --version
emulate libc6-dev-arm64-cross echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E -
emulate libsimde-dev       echo '#include <simde/x86/avx512/dpbf16.h>' | ${CC:-cc} -E -
mpich mpich                command -v mpiexec.mpich
mpich libmpich-dev         pkg-config mpich
openmpi openmpi-bin        command -v mpiexec.openmpi
openmpi libopenmpi-dev     pkg-config ompi-c
test  iproute2             PATH=$PATH:/usr/sbin ip -V
dist  patchelf             patchelf --version
dist  python3              python3 --version
windows gcc-mingw-w64-x86-64-win32 x86_64-w64-mingw32-gcc --version
windows libz-mingw-w64-dev ls /usr/x86_64-w64-mingw32/lib/libz.a
windows libz-mingw-w64     ls /usr/x86_64-w64-mingw32/lib/zlib1.dll
windows dpkg-dev           dpkg-source --version
windows autoconf           autoreconf --version
windows automake           automake --version
windows autopoint          autopoint --version
windows libtool            libtoolize --version
windows nasm               nasm -v
wine  wine64               wine --version
wine  wine                 command -v wine
wine  xvfb                 command -v xvfb-run
wine  xauth                command -v xauth
fuzz  libclang-rt-dev      ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer*
lint  mingw-w64-x86-64-dev ls /usr/x86_64-w64-mingw32/include/windows.h
lint  clang-format         clang-format --version
lint  clang-tidy           clang-tidy --version
END
}

fail() {
    echo "$1" >&2
    exit 1
}

action=$1
shift
missing=$(needs | while read -r group package probe; do
    case " $* " in
    *" $group "*) sh -c "$probe" </dev/null >/dev/null 2>&1 || printf ' %s' "$package" ;;
    esac
done)
[ -n "$missing" ] || exit 0

command -v apt-get >/dev/null ||
    fail "Missing packages, by their Debian names:$missing. Install your system's equivalents."
[ "$action" = install ] || fail "Missing packages:$missing. \`make deps\` installs them."

as_root=
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null ||
        fail "Missing packages, and sudo is absent. As root, run: apt-get install$missing"
    as_root=sudo
fi

echo "Installing missing packages:$missing" >&2
# One broken third-party source fails the update, and need not stop the install.
$as_root apt-get update -qq >&2 || echo "apt-get update failed; trying the lists at hand." >&2
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=120 $missing >&2
