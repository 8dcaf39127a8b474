#!/usr/bin/env bash
# package_test.sh SOURCE_DIR BUILD_DIR: an outside project builds against the installed package, once that is moved.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$2" --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$scratch/prefix"
if grep -rF -e "$1/" -e "$2/" "$scratch"/prefix/lib*/cmake; then
  echo "The package must not name the source or the build" >&2
  exit 1
fi
cmake -S "$1/examples" -B "$scratch/build" -G Ninja -D CMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build "$scratch/build" --target example_hello
if ninja -C "$scratch/build" -t deps | grep -E '/(caf|boost)/'; then
  echo "<drover/engine.hpp> must need neither CAF nor Boost" >&2
  exit 1
fi

# With no model set up, it runs as far as saying so.
said=$(env -i HOME="$scratch" LD_LIBRARY_PATH="$scratch/prefix/libexec/drover/runtime" \
  "$scratch/build/example_hello" 2>&1 || true)
[[ $said == "no model is set up"* ]]
