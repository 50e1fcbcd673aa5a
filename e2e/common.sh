# Shared by sandbox and its two clusters.
# shellcheck shell=bash disable=SC2034 # The scripts that source this file use the variables.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
NAME=${BATON_SANDBOX:-baton-sandbox}
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/baton
KUBECTL=kubernetes-client=1.34.3

log() { echo "${0##*/}: $*" >&2; }
die() { log "$@"; exit 1; }
conda_bin() { "$ROOT/scripts/conda-bin" "$@"; }
