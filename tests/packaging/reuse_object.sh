#!/usr/bin/env bash
# reuse_object.sh BUILD_DIR COMPILER ARGUMENT...: stands before the compiler in fetch_test.sh.
set -euo pipefail
build=$1
shift
[[ $* =~ \ -o\ (_deps/drover-build/([^ ]+)) && $* != */drover_fleet.dir/* ]] || exec "$@"
cp "$build/${BASH_REMATCH[2]}" "${BASH_REMATCH[1]}"
