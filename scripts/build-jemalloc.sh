#!/bin/sh
# Usage: build-jemalloc.sh CACHE DESTINATION
# Puts a private, static jemalloc in DESTINATION. The tarball and the build are kept in CACHE.
set -eu

version=5.3.0
sha256=2db82d1e7119df3e71b7640219b6dfe84789bc0537983c3b7ac4f7189aecfeaa
release=https://github.com/jemalloc/jemalloc/releases/download/$version/jemalloc-$version.tar.bz2

# The prefix keeps it from replacing malloc and from reading MALLOC_CONF. Initial-exec TLS would
# make dlopen fail. Without retain, freed address space goes back, which matters under ulimit -v.
options="--with-jemalloc-prefix=tensalloc_je_ --with-private-namespace=tensalloc_
         --without-export --disable-initial-exec-tls --disable-cxx --disable-libdl --disable-doc
         --disable-stats --with-malloc-conf=retain:false,narenas:1"

# CC may build for another processor or an older glibc than this machine's, so it is the one to ask.
processor=$(${CC:-cc} -dumpmachine | cut -d- -f1)
glibc=$(printf '#include <features.h>\nglibc __GLIBC__ __GLIBC_MINOR__\n' | ${CC:-cc} -E -P - |
    sed -n 's/^\(glibc .*\) /\1./p')
# jemalloc runs on pages up to the size it was built for, and arm64 kernels use up to 64 KiB.
[ "$processor" != aarch64 ] || options="$options --with-lg-page=16"
[ "$processor" = "$(uname -m)" ] || options="$options --host=$processor-linux-gnu"

mkdir -p "$1"
cache=$(cd "$1" && pwd)
destination=$2
built=$cache/jemalloc-$version-$(echo $options "$processor" "$glibc" | sha256sum | cut -c1-12)

build() {
    echo "tensalloc: building jemalloc $version for $processor and $glibc, once, in $cache (about a minute)"
    tar -xjf "$tarball" -C "$work"
    # The caller's flags (sanitizers, -Werror) are not for a build that every checkout shares.
    if ! (cd "$work/jemalloc-$version" && unset CFLAGS CPPFLAGS LDFLAGS MAKEFLAGS &&
        EXTRA_CFLAGS=-g0 ./configure $options && make -j"$(nproc)" lib/libjemalloc_pic.a) \
        >"$work/log" 2>&1; then
        tail -n 40 "$work/log" >&2
        exit 1
    fi
    mkdir -p "$work/out/jemalloc"
    cp "$work/jemalloc-$version/include/jemalloc/jemalloc.h" "$work/out/jemalloc/"
    cp "$work/jemalloc-$version/lib/libjemalloc_pic.a" "$work/out/"
    rm -rf "$built.new"
    mv "$work/out" "$built.new"
    mv "$built.new" "$built"
}

exec 9>"$built.lock"
flock 9
if [ ! -d "$built" ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    tarball=$("$(dirname "$0")/get-source.sh" "$cache" jemalloc $version $release $sha256)
    build
fi
mkdir -p "$destination"
cp -R "$built/." "$destination"
