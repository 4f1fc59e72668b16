#!/bin/sh
# Usage: python-env.sh CACHE REQUIREMENTS LINK
# Points LINK at a virtual environment with REQUIREMENTS installed, made once and kept in CACHE.
set -eu

python=${PYTHON:-python3}
mkdir -p "$1" "$(dirname "$3")"
key=$({ cat "$2" && "$python" -c 'import sys; print(sys.version, sys.base_prefix)'; } |
    sha256sum | cut -c1-12)
environment=$(cd "$1" && pwd)/env-$(basename "$2" .txt)-$key

exec 9>"$environment.lock"
flock 9
if [ ! -f "$environment/complete" ]; then
    echo "tensalloc: installing $2 into $environment"
    "$python" -m venv --clear "$environment"
    "$environment/bin/python" -m pip install --quiet --no-compile -r "$2"
    touch "$environment/complete"
fi
# Where PYTHONDONTWRITEBYTECODE is set, each process of the tests would compile NumPy again.
if [ "$(basename "$2")" = test.txt ] && [ ! -f "$environment/compiled" ]; then
    "$environment/bin/python" -m compileall -qq -j0 -x '/(tests|pip|debugpy|jedi|plotly/.*)/' \
        "$environment/lib" ||
        true # a package may hold files for another version of Python
    touch "$environment/compiled"
fi
ln -sfn "$environment" "$3"
