#!/usr/bin/env bash
# One real node for the cluster of `kubernetes.sh up controller-manager`: containerd and a
# kubelet, which gets its certificate by TLS bootstrap. Needs root and cgroup v1, and runs
# hostNetwork pods only.
#
#   install            the Debian packages that it needs
#   boot COMMAND...    boot or reboot the node. COMMAND is `kubelet FLAG...` or a wrapper
#                      around that; the lab's own kubelet flags are appended
#   halt               stop the node
#   reset              halt, and forget the kubelet's certificate and state
#   load-image FILE    give the node an OCI or Docker image archive
#
# Settings: LAB_DIR (not under /run, /var/lib or /var/log), NODE_HOSTNAME, NODE_UUID (the
# node's DMI product UUID), and NODE_NO_SERVICE_IP, which leaves the `kubernetes` Service dead.
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
# shellcheck source=hack/lib/daemons.sh
source "$ROOT/hack/lib/daemons.sh"
# shellcheck source=hack/lib/tools.sh
source "$ROOT/hack/lib/tools.sh"

export NODE_HOSTNAME=${NODE_HOSTNAME:-lab-node}
self=$(realpath "$0")
state=$(realpath -m "${LAB_DIR:-$CACHE/lab}")/kubernetes
node=$state/node RUN=$state LOG=$state/log

# The node is a set of mount, PID, UTS, IPC and cgroup namespaces. What it takes for
# the root cgroup is a child of the caller's, so it can limit nothing outside itself.
# The next four functions run in a private mount namespace.
mount_cgroups() { # prints the directory of each cgroup that this process is in
  local controllers path dir
  [[ ! /proc/$$/ns/mnt -ef /proc/$PPID/ns/mnt ]] || die "not in a private mount namespace"
  umount -Rlq /sys/fs/cgroup || true # 'ip netns exec' has hidden them already
  mount -t tmpfs cgroup /sys/fs/cgroup
  while IFS=: read -r _ controllers path; do
    dir=/sys/fs/cgroup/${controllers#name=}
    case $controllers in
      '') dir+=unified && mount -m -t cgroup2 cgroup2 "$dir" ;;
      name=*) mount -m -t cgroup -o "none,$controllers" cgroup "$dir" ;;
      *) mount -m -t cgroup -o "$controllers" cgroup "$dir" ;;
    esac
    echo "$dir${path%/}"
  done <<<"$(</proc/$$/cgroup)"
}

_enter_cgroups() { # COMMAND...
  local cgroup file
  mount_cgroups | sed "s|\$|/lab-node-$$|" >"$RUN/cgroups"
  while read -r cgroup; do
    mkdir "$cgroup"
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -e $cgroup/$file ]] || cat "$cgroup/../$file" >"$cgroup/$file"
    done
    echo $$ >"$cgroup/cgroup.procs"
  done <"$RUN/cgroups"
  exec "$@"
}

_remove_cgroups() {
  local cgroup deadline=$((SECONDS + 30))
  mount_cgroups >/dev/null
  while read -r cgroup; do
    while [[ -d $cgroup ]] && ! find "$cgroup" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || die "$cgroup still has processes"
      sleep 0.1
    done
  done <"$RUN/cgroups"
  rm "$RUN/cgroups"
}

_node_init() { # COMMAND...; PID 1 of the node
  local dir setting
  mount_cgroups >/dev/null
  hostname "$NODE_HOSTNAME"
  # The kubelet insists on these machine-wide settings; show it private copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mkdir -p "$node/sysctl/${setting%/*}"
    echo "${setting#*=}" >"$node/sysctl/${setting%=*}"
    mount --bind "$node/sysctl/${setting%=*}" "/proc/sys/${setting%=*}"
  done
  mount --bind /dev/null /dev/kmsg
  printf 'nameserver 127.0.0.1\nsearch lab.example\n' >"$node/resolv.conf"
  mount --bind "$node/resolv.conf" /etc/resolv.conf
  if [[ -n ${NODE_UUID:-} ]]; then
    mkdir -p "$node"/class/{net,dmi/id}
    cp -P /sys/class/net/* "$node/class/net"
    echo "$NODE_UUID" >"$node/class/dmi/id/product_uuid"
    mount --bind "$node/class" /sys/class
  fi
  mount -t tmpfs run /run
  for dir in /var/log /var/lib; do
    mkdir -p "$node$dir"
    mount --bind "$node$dir" "$dir"
  done
  mount --make-rshared /
  if [[ -z ${NODE_NO_SERVICE_IP:-} ]]; then
    socat "TCP-LISTEN:443,bind=127.96.0.1,fork,reuseaddr" "TCP:$(cut -d/ -f3 "$state/server")" &
  fi
  containerd --config "$node/containerd.toml" &>"$LOG/containerd.log" &
  ctr --connect-timeout 60s -n k8s.io images import "$node/pause.tar"
  "$@" --config "$node/kubelet.yaml" --enforce-node-allocatable= \
    --bootstrap-kubeconfig "$node/bootstrap.kubeconfig" --kubeconfig "$node/kubeconfig" &
  wait $!
}

build_pause_image() {
  local buildah=(buildah --root "$node/pause/storage" --runroot "$node/pause/run" --storage-driver vfs) container
  container=$("${buildah[@]}" from scratch)
  "${buildah[@]}" copy -q "$container" /bin/busybox /sleep
  "${buildah[@]}" config --entrypoint '["/sleep", "365d"]' "$container"
  "${buildah[@]}" commit -q --rm "$container" "docker-archive:$node/pause.tar:localhost/pause:lab" >/dev/null
}

allow_bootstrap() {
  local role kubectl=(kubectl --kubeconfig "$state/admin.kubeconfig" --cache-dir "$state/kubectl-cache")
  for role in system:node-bootstrapper system:certificates.k8s.io:certificatesigningrequests:nodeclient; do
    "${kubectl[@]}" create clusterrolebinding "lab:$role" --clusterrole "$role" --group system:bootstrappers
  done
  "$ROOT/hack/lab/kubernetes.sh" kubeconfig bootstrap system:bootstrappers >"$node/bootstrap.kubeconfig"
}

configure() {
  # Just enough CNI for the node to become Ready.
  echo '{"cniVersion":"0.3.1","name":"none","plugins":[{"type":"loopback"}]}' >"$node/cni/none.conflist"
  cat >"$node/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { conf_dir = "$node/cni" }
TOML
  cat >"$node/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
nodeLeaseDurationSeconds: 16
healthzPort: 0
authentication: {x509: {clientCAFile: "$state/pki/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
cgroupsPerQOS: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
oomScoreAdj: 0
YAML
}

boot() {
  running controller-manager || die "run 'kubernetes.sh up controller-manager' first"
  use_kubernetes kubelet
  halt
  mkdir -p "$node/cni"
  [[ -f $node/pause.tar ]] || build_pause_image
  [[ -f $node/bootstrap.kubeconfig ]] || allow_bootstrap >/dev/null
  configure
  start kubelet unshare --mount "$self" _enter_cgroups \
    unshare --mount --pid --uts --ipc --cgroup --fork --mount-proc "$self" _node_init "$@"
  await kubelet grep -q 'Started kubelet' "$LOG/kubelet.log"
}

halt() {
  stop kubelet
  [[ ! -f $RUN/cgroups ]] || unshare --mount "$self" _remove_cgroups
}

load_image() { # FILE
  local pid
  pid=$(pid_of kubelet) || die "run 'boot' first"
  nsenter --target "$pid" --mount ctr -n k8s.io images import - <"$1"
}

case ${1:-} in
  boot | halt | _enter_cgroups | _remove_cgroups | _node_init) "$@" ;;
  install) apt_install buildah busybox-static containerd runc socat ;;
  reset) halt && rm -rf "$node/kubeconfig" "$node/var/lib/kubelet" ;;
  load-image) load_image "${2:?name an image archive}" ;;
  *) usage ;;
esac
