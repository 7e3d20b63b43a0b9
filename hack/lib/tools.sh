# shellcheck shell=bash
# Puts tools on PATH. Kubernetes comes from KUBEBUILDER_ASSETS or PATH, else from conda-forge,
# else from the official releases.

: "${KUBE_VERSION:=1.34.3}" "${ETCD_VERSION:=3.5.16}"
: "${KUBE_RELEASES:=https://dl.k8s.io/release}"
: "${ETCD_RELEASES:=https://github.com/etcd-io/etcd/releases/download}"

have_all() {
  local tool
  for tool; do command -v "$tool" >/dev/null || return 1; done
}

from_conda_forge() { # DIRECTORY PACKAGE...
  local conda
  for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    echo "installing ${*:2} from conda-forge into $1" >&2
    "$conda" create -qy -p "$1" --override-channels -c conda-forge "${@:2}" >&2 && return
    rm -rf "$1"
  done
  return 1
}

use_helm() {
  export PATH=$PATH:$CACHE/helm/bin
  have_all helm || from_conda_forge "$CACHE/helm" kubernetes-helm ||
    die "helm is missing: put it on PATH, or install micromamba"
}

use_cargo_deny() {
  export PATH=$PATH:$CACHE/cargo-deny/bin
  have_all cargo-deny || from_conda_forge "$CACHE/cargo-deny" cargo-deny=0.19 ||
    die "cargo-deny is missing: run 'cargo install --locked cargo-deny', or install micromamba"
}

# Not Debian's, which is built without Kubernetes discovery.
use_prometheus() {
  export PATH=$CACHE/prometheus-server/bin:$PATH
  [[ -x $CACHE/prometheus-server/bin/prometheus ]] || from_conda_forge "$CACHE/prometheus-server" prometheus ||
    die "Prometheus comes from conda-forge: install micromamba"
}

# conda-forge has none. Debian's package is only unpacked, since installing it would start a server.
use_promtool() {
  local dir=$CACHE/promtool package=promtool
  export PATH=$PATH:$dir/usr/bin
  have_all promtool && return
  need apt-get "promtool on PATH"
  ((EUID != 0)) || apt-get -qq -o DPkg::Lock::Timeout=600 update
  [[ -n $(apt-cache search --names-only '^promtool$') ]] || package=prometheus
  mkdir -p "$dir"
  (cd "$dir" && apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg -x ./*.deb . && rm ./*.deb)
}

download() { # URL SHA256 FILE
  curl -fsSL --retry 3 -o "$3.part" "$1" || return
  if [[ $(sha256sum <"$3.part") != "$2  -" ]]; then
    rm "$3.part"
    die "$1 does not match its published checksum"
  fi
  mv "$3.part" "$3"
}

from_releases() { # DIRECTORY TOOL...
  local bin=$1 arch tool url sum etcd
  need curl curl
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  mkdir -p "$bin"
  for tool in "${@:2}"; do
    have_all "$tool" && continue
    echo "downloading $tool into $bin" >&2
    if [[ $tool == etcd ]]; then
      etcd=etcd-v$ETCD_VERSION-linux-$arch url=$ETCD_RELEASES/v$ETCD_VERSION
      sum=$(curl -fsSL "$url/SHA256SUMS" | awk -v file="$etcd.tar.gz" '$2 == file { print $1 }') &&
        download "$url/$etcd.tar.gz" "$sum" "$bin/etcd.tar.gz" &&
        tar -xzf "$bin/etcd.tar.gz" -C "$bin" --strip-components 1 "$etcd/etcd" &&
        rm "$bin/etcd.tar.gz"
    else
      url=$KUBE_RELEASES/v$KUBE_VERSION/bin/linux/$arch/$tool
      sum=$(curl -fsSL "$url.sha256") && download "$url" "$sum" "$bin/$tool" && chmod +x "$bin/$tool"
    fi || return
  done
}

use_kubernetes() { # TOOL...; etcd and kubectl come with them
  local tools=(etcd kubectl "$@") dir=$CACHE/kubernetes-$KUBE_VERSION
  [[ $(uname -s) == Linux ]] || die "the API server runs on Linux only"
  need openssl "OpenSSL 3"
  export PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:$dir/conda/bin:$dir/releases
  have_all "${tools[@]}" && return
  from_conda_forge "$dir/conda" "kubernetes-server=$KUBE_VERSION" "kubernetes-client=$KUBE_VERSION" etcd ||
    from_releases "$dir/releases" "${tools[@]}" || true
  have_all "${tools[@]}" ||
    die "could not get ${tools[*]}: put them on PATH or in KUBEBUILDER_ASSETS, or install micromamba"
}
