#!/bin/sh
# install_packages.sh PACKAGE...: installs those of the Debian or Ubuntu packages that are missing.
set -eu

if ! command -v apt-get >/dev/null; then
  echo "note: this system has no apt-get; install its equivalents of: $*" >&2
  exit 0
fi

missing=
for package in "$@"; do
  # A bare name also finds the copies for other architectures, which a cross build leaves.
  case $package in
    *:*) architecture=${package#*:} ;;
    *) architecture=$(dpkg --print-architecture) ;;
  esac
  dpkg-query -W -f '${Architecture} ${db:Status-Status}\n' "$package" 2>/dev/null |
    grep -qxE "($architecture|all) installed" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=
if [ "$(id -u)" -ne 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "error: packages are missing; as root, run: apt-get update && apt-get install$missing" >&2
    exit 1
  fi
  as_root=sudo
fi
echo "Installing$missing" >&2
$as_root apt-get update -qq
# shellcheck disable=SC2086 # one word a package
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
