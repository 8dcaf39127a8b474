# shellcheck shell=sh disable=SC2154  # `drover template` sets drover_url, drover_sha512 and codex_url.
set -eu

fail() {
  echo "error: $*" >&2
  exit 1
}

# fetch WHAT URL FILE. A URL may be signed, so no message shows it.
fetch() {
  curl --fail --silent --show-error --location --globoff --proto '=http,https' --retry 3 \
    --connect-timeout 30 --speed-limit 1 --speed-time 60 --output "$3" --url "$2" ||
    fail "cannot download $1"
}

sha512() {
  if command -v sha512sum >/dev/null; then
    sha512sum
  elif command -v shasum >/dev/null; then
    shasum -a 512
  elif command -v openssl >/dev/null; then
    openssl dgst -sha512 -r
  else
    fail "this needs sha512sum, shasum or openssl"
  fi
}

install_drover() {
  fetch Drover "$drover_url" "$stage/drover.tar.gz"
  found=$(sha512 <"$stage/drover.tar.gz")
  found=${found%% *}
  [ "$found" = "$drover_sha512" ] || fail "Drover's tarball has the SHA-512 $found, not $drover_sha512"
  mkdir "$stage/$name"
  tar -x -z -f "$stage/drover.tar.gz" -C "$stage/$name" --strip-components=1 --no-same-owner
  "$stage/$name/bin/drover" --version >/dev/null ||
    fail "this tarball does not run here: it is for another processor or a newer glibc"
  # Of two runs at once, the second finds the name taken.
  mv "$stage/$name" "$releases/" 2>/dev/null || [ -x "$drover" ] || fail "cannot write to $releases"
}

# With an empty tarball, this succeeds only if Codex is there already.
has_codex() {
  "$drover" install --from /dev/null >/dev/null 2>&1
}

main() {
  prefix=${DROVER_PREFIX:-$HOME/.local}
  releases=$prefix/libexec/drover-releases
  name=$(printf %.16s "$drover_sha512")
  drover=$releases/$name/bin/drover
  mkdir -p "$releases" "$prefix/bin"
  stage=$(mktemp -d "$releases/.staging-XXXXXX")
  trap 'rm -rf "$stage"' EXIT
  trap 'exit 1' HUP INT TERM

  [ -x "$drover" ] || install_drover
  if ! has_codex; then
    fetch Codex "$codex_url" "$stage/codex.tgz"
    # Drover holds it to the pinned SHA-512 before it unpacks anything.
    "$drover" install --from "$stage/codex.tgz" >/dev/null
  fi
  ln -s "../libexec/drover-releases/$name/bin/drover" "$stage/drover"
  mv -f "$stage/drover" "$prefix/bin/"
  printf '%s\n' "$prefix/bin/drover"
}

# Last, so that a script that was cut short does nothing.
main
