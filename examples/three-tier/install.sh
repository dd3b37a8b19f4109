#!/bin/sh
# Installs Debian packages that are missing. Muster runs the servers, so the packages' own services are masked.
set -eu
for package; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ] || continue
  case $package in redis-server | haproxy) systemctl mask "$package" || true ;; esac
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
done
