#!/bin/sh
# Usage: conda-env.sh CACHE LINK PACKAGE...
# Points LINK at a folder with those packages of conda-forge, made once and kept in CACHE.
set -eu

mkdir -p "$1" "$(dirname "$2")"
cache=$(cd "$1" && pwd) link=$2
shift 2
environment=$cache/conda-$(echo "$*" | sha256sum | cut -c1-12)

exec 9>"$environment.lock"
flock 9
if [ ! -f "$environment/complete" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "tensalloc: please install micromamba, which gets these from conda-forge: $*" >&2
        exit 1
    fi
    echo "tensalloc: installing $* from conda-forge into $environment"
    rm -rf "$environment"
    micromamba create --quiet --yes --prefix "$environment" --override-channels \
        --channel conda-forge "$@"
    touch "$environment/complete"
fi
ln -sfn "$environment" "$link"
