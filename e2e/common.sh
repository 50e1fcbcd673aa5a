# Shared by sandbox and its two clusters.
# shellcheck shell=bash disable=SC2034 # The scripts that source this file use the variables.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
NAME=${BATON_SANDBOX:-baton-sandbox}
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/baton-dev

log() { echo "${0##*/}: $*" >&2; }
die() { log "$@"; exit 1; }

# folders_of PROGRAM...: installs the programs and prints their folders as a PATH.
folders_of() {
  local name path folders=() IFS=:
  for name; do
    path=$("$ROOT/scripts/program" "$name") || exit
    folders+=("${path%/*}")
  done
  echo "${folders[*]}"
}
