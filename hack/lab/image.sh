#!/usr/bin/env bash
# Builds the Dockerfile with no registry: this machine's own tools stand in for the build image.
# Needs root. Leaves image.tar, and the image's files under files/, in DIRECTORY.
#
#   image.sh DIRECTORY
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
cd "$ROOT"

[[ $# == 1 && $1 != -* ]] || usage
out=$(realpath -m "$1")
rm -rf "$out/storage" "$out/files" "$out/image.tar"
buildah() { command buildah --root "$out/storage" --runroot "$out/run" --storage-driver vfs "$@"; }
toolchain=$(rustc --print sysroot) cargo_home=${CARGO_HOME:-$HOME/.cargo}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
mkdir -p "$out" "$target"

base=$(buildah from scratch)
files=$(buildah mount "$base")
mkdir -p "$files"/{etc,tmp,usr}
ln -s usr/bin usr/lib usr/lib64 "$files"
cp -a /etc/alternatives /etc/ssl "$files/etc" && rm -rf "$files/etc/ssl/private"
buildah config --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" \
  --env CARGO_NET_OFFLINE=true --env "CARGO_TARGET_DIR=$target" "$base"
buildah commit -q --rm "$base" localhost/build:lab >/dev/null

cargo fetch --locked
image=localhost/openstack-cloud-controller-manager:$(cargo pkgid | sed 's/.*[@#]//')
buildah build --isolation chroot --pull-never --build-arg BUILD_IMAGE=localhost/build:lab -t "$image" \
  -v /usr:/usr:ro -v "$toolchain:$toolchain:ro" -v "$cargo_home:$cargo_home" -v "$target:$target" .
buildah push -q "$image" "docker-archive:$out/image.tar:$image"
cp -a "$(buildah mount "$(buildah from --pull-never "$image")")" "$out/files"
rm -rf "$out/storage"
