#!/usr/bin/env bash
# Installs each argument in turn into an environment outside the checkout, and fits through it.
set -euo pipefail
deploy=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
for package in "$@"; do
  "$scratch/venv/bin/pip" install --quiet --constraint "$deploy/../requirements.txt" "$package"
  "$scratch/venv/bin/python" "$deploy/check-fit.py" "$scratch/venv/bin/mixserve" serve --port '{port}'
  "$scratch/venv/bin/pip" uninstall --quiet --yes mixserve
done
