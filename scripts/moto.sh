#!/bin/sh
# Installs moto, the stand-in for EC2, into .cache/moto: conda-forge's build or, without micromamba, its makers' own.
set -eu
cd "$(dirname "$0")/.."
[ ! -x .cache/moto/bin/moto_server ] || exit 0
if command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$PWD/.cache/moto" --channel conda-forge 'moto>=5,<6' flask flask-cors
else
  sh scripts/debian.sh python3-venv
  python3 -m venv --clear .cache/moto
  .cache/moto/bin/pip install --quiet --disable-pip-version-check 'moto[server]>=5,<6'
fi
