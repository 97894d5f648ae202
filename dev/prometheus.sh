#!/bin/sh
# Prints the folder that holds Debian's prometheus and promtool, and fetches them the first time.
# The package is unpacked, not installed, so that no service starts.
set -eu

home=${XDG_CACHE_HOME:-$HOME/.cache}/rallypoint/prometheus
if [ ! -x "$home/usr/bin/promtool" ]; then
    mkdir -p "$(dirname "$home")"
    work=$(mktemp -d "$home.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    apt-get download prometheus >&2
    # From Debian 13 on, promtool is a package of its own.
    if apt-cache show promtool >/dev/null 2>&1; then apt-get download promtool >&2; fi
    for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
    rm -rf "$home"
    mv unpacked "$home"
fi
echo "$home/usr/bin"
