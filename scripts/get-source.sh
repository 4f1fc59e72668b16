#!/bin/sh
# Usage: get-source.sh CACHE NAME VERSION URL SHA256...
# Prints the path of a release's tarball, which has one of the given hashes. It is the file that a
# variable such as JEMALLOC_TARBALL names, or else comes from apt or from URL and is kept in CACHE.
set -eu

name=$2 version=$3 release=$4
tarball=$1/$name-$version.tar.bz2
variable=$(echo "$name" | tr a-z A-Z)_TARBALL
shift 4
hashes=$*

is_release() { [ -f "$1" ] && echo "$hashes" | grep -qw "$(sha256sum <"$1" | cut -d' ' -f1)"; }

# Reads the machine's own apt sources as source lists, in a private folder: no root, no changes.
from_apt() (
    command -v apt-get >/dev/null || exit 1
    mkdir -p "$work/parts" "$work/lists/partial" && cd "$work" || exit 1
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.list; do
        [ ! -f "$list" ] || sed -n 's/^deb[[:space:]]/deb-src /p' "$list" >>parts/all.list
    done
    for list in /etc/apt/sources.list.d/*.sources; do
        [ ! -f "$list" ] || sed 's/^Types:.*/Types: deb-src/' "$list" >"parts/${list##*/}"
    done
    set -- -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$work/parts" \
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/apt" -o Acquire::Retries=1
    apt-get "$@" update || true
    apt-get "$@" source --download-only "$name" && mv "${name}_$version.orig.tar.bz2" download
)

from_upstream() {
    curl -fsSL -o "$work/download" "$release" || wget -qO "$work/download" "$release"
}

download() {
    echo "tensalloc: downloading $name $version to $tarball" >&2
    for source in from_apt from_upstream; do
        if $source >>"$work/log" 2>&1 && is_release "$work/download"; then
            mv "$work/download" "$tarball"
            return
        fi
    done
    tail -n 20 "$work/log" >&2
    echo "tensalloc: cannot download $name. Get $release and set $variable." >&2
    exit 1
}

if given=$(printenv "$variable") && [ -n "$given" ]; then
    is_release "$given" && echo "$given" && exit
    echo "tensalloc: $variable=$given is not a file with SHA-256 $(echo "$hashes" | sed 's/ / or /g')" >&2
    exit 1
fi
exec 8>"$tarball.lock"
flock 8
if ! is_release "$tarball"; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    download
fi
echo "$tarball"
