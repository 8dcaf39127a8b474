#!/usr/bin/env bash
# fetch_test.sh BUILD_DIR [--compile]: an outside project gets Drover from a git URL, and runs a turn with it.
# Drover's objects are copied from BUILD_DIR, but for one small layer; --compile compiles them all, which takes minutes.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
source=$here/../..
build=$(realpath "$1")
scratch=$(mktemp -d -p /var/tmp)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

mkdir "$scratch"/{drover,app,home}
tar -C "$source" -c CMakeLists.txt cmake packaging src | tar -C "$scratch/drover" -x
git() { GIT_CONFIG_GLOBAL=/dev/null command git -C "$scratch/drover" -c user.name=Test -c user.email=test@example.com "$@"; }
git init --quiet --initial-branch main
git add .
git commit --quiet --message Drover

cp "$source/examples/hello.cpp" "$scratch/app"
cat >"$scratch/app/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 4.4)
project(app LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(drover GIT_REPOSITORY file://$scratch/drover GIT_TAG main EXCLUDE_FROM_ALL)
FetchContent_MakeAvailable(drover)
add_executable(app hello.cpp)
target_link_libraries(app PRIVATE drover::drover)
END
shortcut=(-D "CMAKE_CXX_COMPILER_LAUNCHER=$here/reuse_object.sh;$build" -D CMAKE_DISABLE_PRECOMPILE_HEADERS=ON)
[[ ${2-} != --compile ]] || shortcut=()
cmake -S "$scratch/app" -B "$scratch/build" -G Ninja "${shortcut[@]}" >/dev/null
cmake --build "$scratch/build" --parallel "$(nproc)" -- --quiet

mv "$scratch/build/app" "$scratch/build/_deps/drover-build/runtime" "$scratch/home"
rm -rf "$scratch"/{drover,app,build}
mkfifo "$scratch/model"
"$build/drover" mock-model >"$scratch/model" &
read -r _ _ url <"$scratch/model"
mkdir -p "$scratch/home/.config/drover"
echo "endpoints.default.url = '$url'" >"$scratch/home/.config/drover/config.toml"
cd "$scratch/home"
said=$(env -i HOME="$PWD" XDG_DATA_HOME="${XDG_DATA_HOME:-$HOME/.local/share}" LD_LIBRARY_PATH="$PWD/runtime" ./app)
echo "$said"
[[ $said == *"Scripted answer 1 to: "* ]]
