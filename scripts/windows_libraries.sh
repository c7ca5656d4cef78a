#!/bin/sh
# windows_libraries.sh [PACKAGE...]
# Cross-builds keel's dependencies for Windows, or only those named, from Debian's source packages, once.
# Those under the LGPL become DLLs, so that a user can replace them.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
host=x86_64-w64-mingw32
prefix=${KEEL_WINDOWS_LIBRARIES:?make windows sets it}
work=$prefix/work
jobs=${JOBS:-$(nproc)}
wanted=$*
export PKG_CONFIG_LIBDIR="$prefix/lib/pkgconfig"

# apt with the machine's own Debian mirrors as sources, and lists of its own, so it needs no root.
apt_sources() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/lists" -o APT::Sandbox::User="$(id -un)" "$@"
}

fetch() {
    if [ ! -d "$work/lists" ]; then
        mkdir -p "$work/lists/partial"
        # shellcheck disable=SC2016
        apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
            sort -u >"$work/sources.list"
        [ -s "$work/sources.list" ] || { echo "This needs Debian, after apt-get update." && return 1; }
        apt_sources update
    fi
    if ! apt_sources source "$1"; then
        echo "warning: the mirror lacks the latest $1, so this one may lack security updates" >&3
        apt_sources source "$1/$(. /etc/os-release && echo "$VERSION_CODENAME")"
    fi
    cd ./*/
    mkdir -p "$prefix/licences"
    { dpkg-parsechangelog | grep -E '^(Source|Version):' && echo && cat debian/copyright; } \
        >"$prefix/licences/$1.txt"
}

# Some projects ask for a C++ compiler that they do not use.
with_cmake() {
    cmake -S . -B cross --toolchain "$root/cmake/mingw.cmake" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_INSTALL_PREFIX="$prefix" \
        -DCMAKE_INSTALL_LIBDIR=lib -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF \
        -DCMAKE_CXX_COMPILER_FORCED=ON "$@"
    cmake --build cross -j "$jobs" --target install
}

with_configure() {
    # Debian's patches leave some generated files older than their sources.
    [ -x configure ] || autoreconf -fi
    find . -type f -exec touch -r configure {} +
    ./configure --host=$host --prefix="$prefix" --libdir="$prefix/lib" --enable-shared \
        --disable-static --disable-dependency-tracking CFLAGS=-O2 "$@"
    make -j "$jobs" install
}

# library PACKAGE COMMAND...: built again only if the command changes.
library() {
    package=$1
    shift
    case " ${wanted:-$package} " in *" $package "*) ;; *) return 0 ;; esac
    [ "$(cat "$prefix/built/$package" 2>/dev/null)" != "$*" ] || return 0
    echo "Building $package for Windows" >&2
    rm -rf "${work:?}/$package"
    mkdir -p "$work/$package" "$prefix/built"
    set +e
    (set -e && cd "$work/$package" && fetch "$package" && "$@") 3>&2 >"$work/log" 2>&1
    failed=$?
    set -e
    [ $failed = 0 ] || { tail -n 30 "$work/log" >&2 && exit 1; }
    echo "$*" >"$prefix/built/$package"
    rm -rf "${work:?}/$package"
}

lame() {
    sed -i -E '/lame_init_old|decode|^hip_/d' include/libmp3lame.sym
    with_configure --disable-frontend --disable-decoder --disable-gtktest
    describe lame -lmp3lame
}

opus() {
    # The release lacks this file, which only sets a default.
    touch opus_buildtype.cmake
    with_cmake -DOPUS_STACK_PROTECTOR=OFF
}

mpg123() {
    with_configure --disable-modules
    rm "$prefix"/bin/libout123-*.dll "$prefix"/bin/libsyn123-*.dll
}

# What pkg-config says of a library.
describe() {
    printf 'Name: %s\nDescription:\nVersion: 0\nCflags: -I%s/include\nLibs: -L%s/lib %s\n' \
        "$1" "$prefix" "$prefix" "$2" >"$prefix/lib/pkgconfig/$1.pc"
}

mkdir -p "$prefix/include" "$prefix/lib/pkgconfig"
library jansson with_cmake -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON \
    -DCMAKE_C_FLAGS_RELEASE="-O2 -D__USE_MINGW_ANSI_STDIO=1"
library pcre2 with_cmake -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_TESTS=OFF -DPCRE2_BUILD_PCRE2GREP=OFF
library utf8proc with_cmake
library cmocka with_cmake -DWITH_EXAMPLES=OFF
library curl with_cmake -DCURL_USE_SCHANNEL=ON -DHTTP_ONLY=ON -DBUILD_CURL_EXE=OFF -DCURL_ZLIB=OFF \
    -DCURL_USE_LIBSSH2=OFF -DCURL_USE_LIBPSL=OFF -DUSE_LIBIDN2=OFF -DENABLE_UNICODE=ON
library nettle with_configure --disable-public-key --disable-documentation --disable-openssl
library libmicrohttpd with_configure --disable-https --disable-doc --disable-examples --disable-curl \
    --disable-dauth --disable-bauth
library lame lame
library libjpeg-turbo with_cmake -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DCMAKE_INSTALL_LIBDIR="$prefix/lib"
library libpng1.6 with_cmake -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_EXECUTABLES=OFF
library libwebp with_cmake -DWEBP_BUILD_ANIM_UTILS=OFF -DWEBP_BUILD_CWEBP=OFF -DWEBP_BUILD_DWEBP=OFF \
    -DWEBP_BUILD_GIF2WEBP=OFF -DWEBP_BUILD_IMG2WEBP=OFF -DWEBP_BUILD_VWEBP=OFF -DWEBP_BUILD_WEBPINFO=OFF \
    -DWEBP_BUILD_WEBPMUX=OFF -DWEBP_BUILD_LIBWEBPMUX=OFF -DWEBP_BUILD_EXTRAS=OFF
library libexif with_configure --disable-docs --disable-nls
library libogg with_cmake -DINSTALL_DOCS=OFF
library libvorbis with_cmake
library opus opus
library flac with_cmake -DBUILD_CXXLIBS=OFF -DBUILD_PROGRAMS=OFF -DBUILD_EXAMPLES=OFF -DBUILD_DOCS=OFF \
    -DINSTALL_MANPAGES=OFF -DWITH_STACK_PROTECTOR=OFF -DWITH_FORTIFY_SOURCE=OFF -DWITH_ASM=OFF
library mpg123 mpg123
library libsndfile with_cmake -DBUILD_SHARED_LIBS=ON -DBUILD_PROGRAMS=OFF -DBUILD_EXAMPLES=OFF \
    -DENABLE_CPACK=OFF -DENABLE_MPEG=OFF -DCMAKE_C_FLAGS_RELEASE="-O2 -DFLAC__NO_DLL" \
    -DCMAKE_SHARED_LINKER_FLAGS=-static-libgcc
library libsoxr with_cmake -DBUILD_SHARED_LIBS=ON -DBUILD_TESTS=OFF -DWITH_OPENMP=OFF -DWITH_LSR_BINDINGS=OFF \
    -DCMAKE_SHARED_LINKER_FLAGS=-static-libgcc
describe soxr -lsoxr
describe libcurl -lcurl
describe libutf8proc -lutf8proc
describe libpng "-lpng16 -l:libz.a"
describe libwebpdemux "-lwebpdemux -lwebp"
rm -rf "$work"
