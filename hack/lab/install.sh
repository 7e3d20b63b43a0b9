#!/usr/bin/env bash
# Installs the binary as a user of cargo would: from the last commit by its git URL, and from the
# output of `cargo package`. Leaves git/bin and package/bin in DIRECTORY.
#
#   install.sh DIRECTORY
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"

[[ $# == 1 && $1 != -* ]] || usage
mkdir -p "$1"
cd "$1"
export CARGO_TARGET_DIR=$PWD/target
rm -rf unpacked target/package
cargo install --locked --debug --force --root git --git "file://$ROOT" openstack-cloud-controller-manager
cargo package --locked --no-verify --allow-dirty --manifest-path "$ROOT/Cargo.toml"
mkdir unpacked
tar -xf target/package/*.crate -C unpacked --strip-components 1
cargo install --locked --debug --force --root package --path unpacked
