#!/usr/bin/env bash
# make.sh BUILD_DIR OUTPUT_DIR: the .deb and the tarball, and the pinned Codex's tarball to go with them.
set -euo pipefail
build=$(realpath "$1")
mkdir -p "$2"
cd "$2"
rm -f drover_*.deb drover-*.tar.gz openai-codex-*.tgz

(umask 022 && cpack --config "$build/CPackConfig.cmake" -B "$PWD") >&2
rm -r _CPack_Packages

# It lies in VERSION-PLATFORM/bin, which is also its version on npm.
codex=$("$build/drover" install --config /dev/null)
npm pack --ignore-scripts --loglevel=error --prefix . "@openai/codex@$(basename "${codex%/bin/codex}")" >/dev/null
