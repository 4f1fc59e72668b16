#!/bin/sh
# Usage: need-packages.sh GROUP...
# Installs the system packages that the groups need and that are missing, and says so first.
# Without apt, or with TENSALLOC_INSTALL=no, it names them and fails.
set -eu

missing=
need() { # need PACKAGE COMMAND...: the package is missing if the command fails
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}
has_header() { echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} -E -; }
has_library() { PATH="$PATH:/sbin" ldconfig -p | grep -F "$1"; }
has_libfuzzer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer -x c - -o /dev/null
}
has_python_headers() {
    test -f "$(${PYTHON:-python3} -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
}

for group; do
    case $group in
    compiler)
        need build-essential has_header stdio.h
        need bzip2 command -v bzip2
        ;;
    hwloc) need libhwloc-dev has_header hwloc.h ;;
    criterion) need libcriterion-dev has_header criterion/criterion.h ;;
    c++) need g++ command -v "${CXX:-c++}" ;;
    clang)
        need clang command -v clang
        need libclang-rt-dev has_libfuzzer
        ;;
    abi) need abigail-tools command -v abidiff ;;
    build-systems)
        need cmake command -v cmake
        need pkgconf command -v pkg-config
        need git command -v git
        ;;
    browser) need chromium command -v chromium ;;
    ucx) need libucx-dev has_header ucs/memory/rcache.h ;;
    mpi) need openmpi-bin command -v mpirun ;;
    graphicsmagick) need graphicsmagick command -v gm ;;
    valgrind) need valgrind command -v valgrind ;;
    qemu)
        need qemu-system-x86 command -v qemu-system-x86_64
        need cpio command -v cpio
        ;;
    aarch64)
        need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
        need g++-aarch64-linux-gnu command -v aarch64-linux-gnu-g++
        need qemu-user-static command -v qemu-aarch64-static
        ;;
    bubblewrap) need bubblewrap command -v bwrap ;;
    python)
        need python3-venv "${PYTHON:-python3}" -c 'import ensurepip'
        need python3-dev has_python_headers
        ;;
    python-headers) need python3-dev has_python_headers ;;
    peers)
        need libjemalloc2 has_library libjemalloc.so.2
        need libtcmalloc-minimal4 has_library libtcmalloc_minimal.so.4
        ;;
    *)
        echo "need-packages.sh: unknown group '$group'" >&2
        exit 2
        ;;
    esac
done
[ -n "$missing" ] || exit 0

if [ "${TENSALLOC_INSTALL:-yes}" = no ] || ! command -v apt-get >/dev/null; then
    echo "tensalloc: please install these packages (Debian's names):$missing" >&2
    exit 1
fi
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "tensalloc: installing with ${sudo:+sudo }apt-get:$missing"
# One unreachable third-party source must not stop the install.
$sudo apt-get update -qq || true
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
