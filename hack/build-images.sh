#!/usr/bin/env bash
# Build both real Dockerfiles with no Docker and no registry, as DIR/operator.tar and DIR/trainer.tar.
# Debian with Python, made once by debootstrap, stands in for python:3.11-slim. Needs root.
#
#   build-images.sh DIR
set -euo pipefail
ROOT=$(realpath "$(dirname "$0")/..")
WORK=$(realpath -m "${1:?name a folder for the images}")
for tool in buildah debootstrap; do
  command -v $tool >/dev/null || { echo "$tool is missing: apt-get install buildah debootstrap" >&2; exit 1; }
done
# debootstrap and buildah mount things. In a namespace of their own, an interrupted build leaves no mount behind.
[[ -n ${OWN_MOUNTS:-} ]] || OWN_MOUNTS=1 exec unshare --mount --propagation private "$0" "$@"
b() { buildah --root "$WORK/storage" --runroot "$WORK/run" --storage-driver overlay "$@"; }

mkdir -p "$WORK"
if ! b inspect --type image localhost/base:1 &>/dev/null; then
  echo "Making the base image"
  rm -rf --one-file-system "$WORK/root"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$WORK/root" >/dev/null
  chroot "$WORK/root" sh -c 'apt-get clean; rm -r /var/lib/apt/lists/*; python3 -m venv /usr/local'
  base=$(b from scratch)
  b add -q "$base" "$WORK/root" /
  b config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
  b commit -q --rm "$base" localhost/base:1
  rm -rf --one-file-system "$WORK/root"
fi

# RUN steps borrow the host's certificates and local wheels. Neither ends up in an image.
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\nfind-links = %s\n' "${PIP_FIND_LINKS:-}" >"$WORK/pip.conf"
lent=(-v "$WORK/pip.conf:/etc/pip.conf:ro" -v /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro)
[[ ! -d ${PIP_FIND_LINKS:-} ]] || lent+=(-v "$PIP_FIND_LINKS:$PIP_FIND_LINKS:ro")

build() { # NAME BUILDAH_ARGUMENTS...
  local tag=localhost/trainingrun/$1:real
  echo "Building $tag"
  b build -q --isolation chroot --pull-never --build-arg BASE_IMAGE=localhost/base:1 -t "$tag" "${lent[@]}" "${@:2}" \
    >"$WORK/$1.log" 2>&1 || { tail -30 "$WORK/$1.log"; exit 1; }
  rm -f "$WORK/$1.tar"
  b push -q "$tag" "docker-archive:$WORK/$1.tar:$tag"
}

build operator -f "$ROOT/deploy/Dockerfile" "$ROOT"
build trainer --build-arg "FRAMEWORKS=$(grep -o '^torch==[0-9.]*' "$ROOT/constraints.txt")" "$ROOT/trainer_image"
