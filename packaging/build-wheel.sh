#!/bin/sh
# Usage: build-wheel.sh TOOLS DESTINATION GLIBC LIBRARIES
# Builds an sdist, and from it a wheel that needs only glibc. TOOLS is the bin folder of an
# environment with scripts/requirements/wheel.txt. GLIBC is `host`, or the version for which
# wheel-libraries.sh has filled the folder LIBRARIES.
set -eu

PATH=$(cd "$1" && pwd):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

platform=auto
if [ "$3" != host ]; then
    # The flags below cannot hold a path with a space.
    ln -s "$(cd "$4" && pwd)" "$work/libraries"
    libraries=$work/libraries
    platform=manylinux_$(echo "$3" | tr . _)_$(uname -m)
    export CC="$libraries/cc"
    # Python's and Valgrind's headers may be in /usr/include. A call to a function that this glibc
    # lacks must not link, because auditwheel only sees symbols that have a version.
    export CPPFLAGS="-isystem $libraries/hwloc/include -idirafter /usr/include ${CPPFLAGS:-} \
        -Werror=implicit-function-declaration"
    export LDFLAGS="-L$libraries/hwloc/lib -Wl,-rpath-link,$libraries/hwloc/lib ${LDFLAGS:-}"
    export AUDITWHEEL_LD_LIBRARY_PATH="$libraries/hwloc/lib"
fi

HWLOC=yes python -m build --outdir "$work/plain" .
auditwheel repair --plat "$platform" --only-plat --wheel-dir "$work/repaired" "$work"/plain/*.whl

# The libraries that auditwheel has copied in come with terms of their own.
wheel unpack --dest "$work/open" "$work"/repaired/*.whl
licences=$(echo "$work"/open/*/*.dist-info)/licenses
[ "$3" = host ] || cp "$libraries/hwloc/COPYING" "$licences/libhwloc"
for library in "$work"/open/*/tensalloc.libs/*; do
    name=$(basename "$library" | sed 's/-[0-9a-f]*\.so.*//')
    for terms in /usr/share/doc/"$name"[0-9]*/copyright /usr/share/licenses/"${name#lib}"*/COPYING; do
        [ -f "$licences/$name" ] || [ ! -f "$terms" ] || cp "$terms" "$licences/$name"
    done
    [ -f "$licences/$name" ] ||
        echo "tensalloc: found no licence for $name; add it before you publish the wheel" >&2
done

mkdir -p "$2"
wheel pack --dest-dir "$2" "$work"/open/*
cp "$work"/plain/*.tar.gz "$2"
[ "$3" != host ] || echo "tensalloc: this wheel is built for this machine's \
$(getconf GNU_LIBC_VERSION). With micromamba installed, \`make wheel\` builds one for glibc 2.28."
