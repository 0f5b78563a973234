#!/usr/bin/env bash
# Builds the image, starts it with nowhere to write, and fits and plots through it.
# Without a Docker engine, or with ENGINE=buildah, it needs root, buildah and mmdebstrap, and pulls no image.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${ENGINE:-docker}" = docker ] && docker info >/dev/null 2>&1; then
  docker build --tag mixserve .
  exec python3 deploy/check-fit.py docker run --rm --read-only --publish '127.0.0.1:{port}:8000' mixserve
fi

for tool in buildah mmdebstrap; do
  command -v "$tool" >/dev/null || { echo "Start Docker, or install $tool (Debian: apt-get install $tool)." >&2; exit 1; }
done
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
base=localhost/mixserve-base
scratch=$(mktemp -d)
container=mixserve-check-$$
trap 'buildah rm "$container" >/dev/null 2>&1 || true; rm -rf "$scratch"' EXIT

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  mmdebstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$scratch/base.tar"
  buildah from --name "$container" scratch
  buildah add "$container" "$scratch/base.tar" /
  buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  buildah commit --rm "$container" "$base"
fi
# The build trusts the certificates that this machine trusts. Docker's format keeps the health check.
buildah bud --pull-never --format docker --build-arg "BASE=$base" --volume /etc/ssl/certs:/etc/ssl/certs:ro --tag mixserve .

# Buildah has no --read-only. The image's user owns no file, so closing the temporary folders comes to the same.
mkdir "$scratch/empty"
chmod 755 "$scratch/empty"
buildah from --pull-never --name "$container" localhost/mixserve
# The check runs inside, because Buildah answers SIGTERM by killing the server.
closed=()
for folder in /tmp /var/tmp /run/lock; do closed+=(--volume "$scratch/empty:$folder:ro"); done
buildah run "${closed[@]}" "$container" python - mixserve serve --port '{port}' < deploy/check-fit.py
