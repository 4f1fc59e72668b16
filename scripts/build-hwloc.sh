#!/bin/sh
# Usage: build-hwloc.sh CACHE LINK
# Points LINK at an hwloc that CC has built and that links only glibc, made once and kept in CACHE.
# A distribution's needs a newer glibc than the wheel's, and conda-forge's needs libxml2.
set -eu

version=2.9.0
release=https://download.open-mpi.org/release/hwloc/v2.9/hwloc-$version.tar.bz2
# Debian's tarball of this version is not byte for byte the one at that address.
hashes="2070e963596a2421b9af8eca43bdec113ee1107aaf7ccb475d4d3767a8856887
        b3fb1a43a14d8fbcd8e976de5ede2ea7ce1d768ed173adb33c7ceaaf098dc970"

# It still finds PCI devices, and so the node of a GPU, by reading /sys.
options="--disable-libxml2 --disable-libudev --disable-pci --disable-cairo --disable-gl
         --disable-cuda --disable-nvml --disable-opencl --disable-rsmi --disable-levelzero
         --disable-plugins --disable-dependency-tracking --without-x"

mkdir -p "$1" "$(dirname "$2")"
cache=$(cd "$1" && pwd)
built=$cache/hwloc-$version-$(echo $options "${CC:-cc}" | sha256sum | cut -c1-12)

exec 9>"$built.lock"
flock 9
if [ ! -d "$built" ]; then
    work=$(mktemp -d "$built.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    tarball=$("$(dirname "$0")/get-source.sh" "$cache" hwloc $version $release $hashes)
    echo "tensalloc: building hwloc $version, once, in $cache"
    source=$(mktemp -d)
    trap 'rm -rf "$work" "$source"' EXIT
    tar -xjf "$tarball" -C "$source" --strip-components 1
    if ! (cd "$source" && unset CPPFLAGS LDFLAGS MAKEFLAGS &&
        CFLAGS=-O2 ./configure --prefix=/usr --libdir=/usr/lib --localstatedir=/var $options &&
        make -j"$(nproc)" -C hwloc install DESTDIR="$source/out" &&
        make -C include install DESTDIR="$source/out") >"$work/log" 2>&1; then
        tail -n 40 "$work/log" >&2
        exit 1
    fi
    cp "$source/COPYING" "$source/out/usr"
    mv "$source/out/usr" "$work/out"
    mv "$work/out" "$built"
fi
ln -sfn "$built" "$2"
