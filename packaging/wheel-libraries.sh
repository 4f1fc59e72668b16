#!/bin/sh
# Usage: wheel-libraries.sh CACHE GLIBC FOLDER
# Fills FOLDER with what a wheel for that version of glibc is built from: `sysroot`, which is that
# glibc; `cc`, this machine's gcc made to use it; and `jemalloc` and `hwloc`, built by that.
set -eu

scripts=$(dirname "$0")/../scripts
case $(uname -m) in
x86_64) platform=linux-64 ;;
*) platform=linux-$(uname -m) ;;
esac
if ! "$scripts/conda-env.sh" "$1" "$3/conda" "sysroot_$platform=$2"; then
    echo "tensalloc: cannot get glibc $2. \`make wheel GLIBC=host\` builds for this machine's." >&2
    exit 1
fi
environment=$(cd -P "$3/conda" && pwd)
ln -sfn "$environment/$(uname -m)-conda-linux-gnu/sysroot" "$3/sysroot"

# Without -B, gcc would take the start files and libraries that lie beside its own.
cat >"$environment/cc.$$" <<'END'
#!/bin/sh
sysroot=$(echo "$(dirname "$(readlink -f "$0")")"/*-conda-linux-gnu/sysroot)
exec gcc --sysroot="$sysroot" -B "$sysroot/usr/lib64" -Wl,-rpath-link,"$sysroot/lib64" "$@"
END
chmod +x "$environment/cc.$$"
mv "$environment/cc.$$" "$environment/cc"
ln -sfn "$environment/cc" "$3/cc"

export CC="$environment/cc"
"$scripts/build-hwloc.sh" "$1" "$3/hwloc" &
status=0
"$scripts/build-jemalloc.sh" "$1" "$3/jemalloc" || status=$?
wait $!
exit $status
