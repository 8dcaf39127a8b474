# shellcheck shell=bash
# shellcheck disable=SC2034  # Some variables are for the scripts alone.
# Sourced by the scripts beside it. Set-up talks on stderr only.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
  # Debian 12's default Boost is too old.
  release_packages=(catch2 libboost{,-filesystem,-json,-url}1.81-dev)
else
  release_packages=(libcatch2-dev libboost{,-filesystem,-json,-url}-dev)
fi

build_packages=(
  binutils ca-certificates ccache libc6-dev mold ninja-build "${release_packages[@]}"
  libarchive-dev libcaf-dev libcli11-dev libfmt-dev libsimdjson-dev libspdlog-dev libsqlite3-dev
  libsqlitecpp-dev libssl-dev libtomlplusplus-dev libvalijson-dev prometheus-cpp-dev libnats-dev pkgconf
)

test_packages=(bsdutils chromium curl git iproute2 jq nats-server openssl python3 strace)
packaging_packages=(dpkg-dev file)
test_packages+=(fish groff-base zsh bubblewrap ripgrep systemd "${packaging_packages[@]}")
launcher_packages=(openssh-client openssh-server podman runc)
sanitizer_packages=(clang-22 libclang-rt-22-dev llvm-22)
lint_packages=(clang-22 clang-format-19 clang-tidy-22 flake8 git mypy shellcheck)

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "This needs root or sudo: $*" >&2
    return 1
  fi
}

# Installs those of the given Debian packages that are missing.
need_packages() {
  local installed package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian; going on as if these were installed: $*" >&2
    return
  fi
  installed=$(dpkg-query --show --showformat=' ${Package}:${db:Status-Status} ' "$@" 2>/dev/null || true)
  for package in "$@"; do
    [[ $installed == *" $package:installed "* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq >&2 </dev/null
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# need_version NAME LEAST COMMAND...: Debian's own are too old, so the user brings these.
need_version() {
  local name=$1 least=$2 found=none
  shift 2
  [[ ! $("$@" 2>/dev/null) =~ [0-9]+(\.[0-9]+)+ ]] || found=${BASH_REMATCH[0]}
  if [[ $found == none ]] || ! printf '%s\n' "$least" "$found" | sort --version-sort --check=quiet; then
    echo "Drover needs $name $least or later on PATH, as \`$1\` (found: $found)" >&2
    return 2
  fi
}

need_build_tools() {
  need_version GCC 16 "${CXX:-c++}" -dumpfullversion
  need_version CMake 4.4 cmake --version
  need_version Node.js 26 node --version
  need_packages "${build_packages[@]}"
}

# npm writes the hidden lockfile at the end of an install.
need_node_packages() {
  [[ $root/node_modules/.package-lock.json -nt $root/package-lock.json ]] ||
    (cd "$root" && npm ci --no-audit --no-fund) >&2
}

# A compiler takes up to 1.5 GiB here.
build_jobs() {
  local by_memory cores
  by_memory=$(awk '/^MemAvailable:/ { print int($2 / 1500000) }' /proc/meminfo)
  cores=$(nproc)
  echo $((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))
}

# build PRESET [TARGET...]. Two at once take turns.
build() {
  local preset=$1 folder=$root/build/$1
  shift
  mkdir -p "$folder"
  (
    flock 9
    [[ -f $folder/build.ninja ]] || cmake -S "$root" --preset "$preset"
    if [[ -t 2 && ! -f $folder/drover ]]; then
      ninja -C "$folder" -j "$(build_jobs)" "$@"
    else
      [[ -f $folder/drover ]] || echo "Building Drover ($preset); the first time takes a few minutes"
      cd "$folder" && ninja --quiet -j "$(build_jobs)" "$@" | sed '/^ninja: no work to do/d'
    fi
  ) 9>"$folder/build.lock" >&2 </dev/null
}
