#!/bin/sh
# aarch64_root.sh FOLDER: unpacks AArch64 builds of the libraries that keel needs there, once.
set -eu
root=$1
packages=$(grep -o '^build lib[^ ]*-dev' "$(dirname "$0")/packages.sh" | cut -d' ' -f2 | xargs)
[ "$(cat "$root/packages" 2>/dev/null)" != "$packages" ] || exit 0

rm -rf "$root"
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial" "$root/usr/lib"
ln -s usr/lib "$root/lib"
: >"$root/apt/status"
apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$root/apt/lists" \
        -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update || echo "apt-get update failed; trying the lists at hand." >&2
# shellcheck disable=SC2086
apt install -y --download-only --no-install-recommends $packages
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -C "$root" --keep-directory-symlink -x
done
# Absolute links would lead out of the folder.
find "$root/usr/lib" -lname '/*' | while read -r link; do ln -sfn "$root$(readlink "$link")" "$link"; done
rm -rf "$root/apt"
echo "$packages" >"$root/packages"
