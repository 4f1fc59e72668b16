#!/bin/sh
# Usage: aarch64-sysroot.sh CACHE LINK
# Points LINK at a folder with the arm64 packages that the tests need, unpacked once in CACHE.
# They come from the machine's own apt sources, through a private folder: no root, no changes.
set -eu

packages="libcriterion-dev libhwloc-dev libstdc++6 libc-bin"
mkdir -p "$1" "$(dirname "$2")"
key=$(cat "$0" /etc/os-release | sha256sum | cut -c1-12)
sysroot=$(cd "$1" && pwd)/sysroot-aarch64-$key

apt_for_arm64() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$work" \
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" \
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

exec 9>"$sysroot.lock"
flock 9
if [ ! -d "$sysroot" ]; then
    echo "tensalloc: unpacking $packages for arm64 into $sysroot"
    work=$(mktemp -d "$sysroot.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$work/archives/partial"
    touch "$work/status"
    # One unreachable third-party source must not stop the download.
    apt_for_arm64 update || true
    apt_for_arm64 install --yes --download-only --no-install-recommends $packages
    for package in "$work"/archives/*.deb; do
        dpkg-deb --extract "$package" "$work/root"
    done
    # When it emulates larger pages, qemu-user does not map the part of a page past a file's end.
    find "$work/root" -type f -name '*.so*' -exec truncate --size %64K {} +
    mv "$work/root" "$sysroot"
fi
ln -sfn "$sysroot" "$2"
