#!/bin/sh
# gpu_check_bundle.sh BUILD FOLDER
# Makes FOLDER the bundle of docs/guides/gpu-check.md, from the programs in BUILD.
set -eu
build=$1
bundle=$2

# add PROGRAM NAME: the program, the libraries that it needs besides glibc's, and a launcher. Each
# program has its own libraries, since a driver would take them in place of the system's.
add() {
    folder=$bundle/lib/$2
    rm -rf "$folder"
    mkdir -p "$folder"
    strip --strip-debug -o "$folder/$2" "$1"
    ldd "$1" | sed -n 's/^[[:space:]]*\([^ ]*\) => \(.*\) (0x.*/\1 \2/p' | while read -r name path; do
        case $name in
        libc.so* | libm.so* | libdl.so* | librt.so* | libpthread.so* | libresolv.so*) ;;
        *) cp -L "$path" "$folder/$name" ;;
        esac
    done
    cat >"$bundle/$2" <<END
#!/bin/sh
here=\$(dirname "\$(readlink -f "\$0")")/lib/$2
/sbin/ldconfig -p 2>/dev/null | grep -q 'libEGL\.so\.1 ' || spare=:\$here/../spare
LD_LIBRARY_PATH=\$here\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}\${spare-} exec "\$here/$2" "\$@"
END
    chmod +x "$bundle/$2"
}

add "$build/tests/gpu_check" gpu-check
add "$build/keel" keel

# NVIDIA's Vulkan driver needs these, and a server often lacks them.
mkdir -p "$bundle/lib/spare"
for name in libEGL.so.1 libGLdispatch.so.0; do
    path=$(${CC:-cc} -print-file-name=$name)
    [ ! -e "$path" ] || cp -L "$path" "$bundle/lib/spare/$name"
done
"$(dirname "$0")/python.sh" "$(dirname "$0")/music_fixtures.py" minimax --output "$bundle/fixtures" >/dev/null
cp "$(dirname "$0")/../docs/guides/gpu-check.md" "$bundle/README.md"

megabytes=$(($(tar -C "$bundle" -cf - . | gzip -1 | wc -c) / 1000000))
echo "$bundle holds $megabytes MB when compressed"
[ "$megabytes" -lt 50 ] || { echo "That is over the bundle's limit of 50 MB." >&2 && exit 1; }
