#!/bin/bash
# test_clean_root.sh DIST BASE: tries the tarball, and then the .deb, in a copy of the minimal Debian 12 at BASE, which
# it makes if need be. It must run as root.
set -euo pipefail
dist=$1
base=$2
model=$(dirname "$0")/../tests/support/seven.mil

if [ ! -d "$base" ]; then
  rm -rf "$base.new"
  mkdir -p "$base.new"
  debootstrap --variant=minbase bookworm "$base.new" >/dev/null
  mv "$base.new" "$base"
fi
root=$(mktemp -d "$base.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
cp -a "$base/." "$root"
cp --remove-destination /etc/resolv.conf /etc/hosts "$root/etc"
cp "$model" "$dist"/milrun_*.deb "$root/tmp"
tar --extract --file "$dist"/milrun-*-linux-*.tar.gz --directory "$root/opt"

# The loader needs /proc to find the folder of a program. The mount ends with its namespace.
unshare --mount --pid --fork --mount-proc="$root/proc" chroot "$root" bash -euxc '
  test ! -e /usr/lib/*/libsndfile.so.1
  /opt/milrun-*/bin/milrun run /tmp/seven.mil --random-inputs | grep -w 7
  test -z "$(ldd /opt/milrun-*/lib/libmilrun.so | grep "not found")"

  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends /tmp/milrun_*.deb >/dev/null
  milrun convert /tmp/seven.mil /tmp/seven.mlpackage
  milrun run /tmp/seven.mlpackage --random-inputs | grep -w 7
  ldconfig -p | grep libmilrun.so.0
  test -z "$(ldd /usr/lib/libmilrun.so | grep "not found")"
'
echo "The tarball and the .deb work in a clean Debian 12."
