#!/usr/bin/env bash
# A real Kubernetes control plane, with no root, Docker or systemd.
#
#   up [COMPONENT...]        a new, empty cluster: etcd and kube-apiserver, plus
#                            controller-manager and scheduler if named
#   serve [COMPONENT...]     up; print the path of kubectl; once standard input ends,
#                            down, and remove the cluster's files
#   kubeconfig USER [GROUP]  print a kubeconfig with a client certificate for USER
#   restart                  kill the API server, and start it again on the same data
#   down                     stop everything; the logs stay
#
# Files go to $LAB_DIR/kubernetes. It listens on LAB_ADDRESS (127.0.0.1), port 26443.
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
# shellcheck source=hack/lib/daemons.sh
source "$ROOT/hack/lib/daemons.sh"
# shellcheck source=hack/lib/tools.sh
source "$ROOT/hack/lib/tools.sh"

state=$(realpath -m "${LAB_DIR:-$CACHE/lab}")/kubernetes
address=${LAB_ADDRESS:-127.0.0.1}
pki=$state/pki
RUN=$state LOG=$state/log
export KUBECONFIG=$state/admin.kubeconfig KUBECACHEDIR=$state/kubectl-cache

certificate() { # FILE SUBJECT [OPENSSL_FLAG...]
  local out
  out=$(OPENSSL_CONF=$pki/openssl.cnf openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -nodes -days 30 -keyout "$pki/$1.key" -out "$pki/$1.crt" -subj "$2" "${@:3}" 2>&1) || die "$out"
}

leaf() { certificate "$@" -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -addext basicConstraints=CA:FALSE; }

kubeconfig() { # USER [GROUP]
  local file=client-$BASHPID
  leaf "$file" "${2:+/O=$2}/CN=${1:?name a user}" -addext extendedKeyUsage=clientAuth
  cat <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters:
  - name: lab
    cluster:
      server: $(<"$state/server")
      certificate-authority-data: $(base64 -w0 "$pki/ca.crt")
users:
  - name: lab
    user:
      client-certificate-data: $(base64 -w0 "$pki/$file.crt")
      client-key-data: $(base64 -w0 "$pki/$file.key")
YAML
}

create_pki() {
  # Lift OpenSSL's limit of 64 characters on a CN: Node names can be longer.
  printf '%s\n' openssl_conf=init '[init]' stbl_section=limits '[limits]' commonName=max:300 >"$pki/openssl.cnf"
  certificate ca /CN=lab-ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
  leaf apiserver /CN=kube-apiserver \
    -addext "subjectAltName=IP:$address,IP:127.96.0.1,DNS:localhost,DNS:kubernetes.default.svc"
  leaf kubelet-client /O=system:masters/CN=kube-apiserver
  leaf tokens /CN=service-accounts
  kubeconfig admin system:masters >"$KUBECONFIG"
}

start_apiserver() {
  local etcd=http://$address:23790 peer=http://$address:23791 extra=()
  # etcd 3.4, which is what conda-forge has, cannot serve streaming lists.
  [[ $(etcd --version) != *"etcd Version: 3.4"* ]] || extra=(--feature-gates WatchList=false)
  start etcd env -u ETCD_VERSION etcd --data-dir "$state/etcd" --initial-cluster "default=$peer" \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer"
  await etcd grep -q 'ready to serve client requests' "$LOG/etcd.log"
  # Services live on loopback, so that pods reach the API server without kube-proxy.
  start apiserver kube-apiserver --etcd-servers "$etcd" \
    --bind-address "$address" --advertise-address "$address" --secure-port 26443 \
    --endpoint-reconciler-type none --service-cluster-ip-range 127.96.0.0/24,fd00:96::/112 \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --client-ca-file "$pki/ca.crt" --allow-privileged \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/tokens.crt" --service-account-signing-key-file "$pki/tokens.key" \
    --kubelet-client-certificate "$pki/kubelet-client.crt" --kubelet-client-key "$pki/kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP \
    --audit-policy-file "$ROOT/hack/lab/audit-policy.yaml" --audit-log-path "$LOG/audit.log" \
    --audit-log-maxsize 10000 "${extra[@]}"
  await apiserver kubectl get --raw /readyz
}

start_component() {
  local extra=()
  case $1 in
    controller-manager) extra=(--use-service-account-credentials --root-ca-file "$pki/ca.crt"
      --service-account-private-key-file "$pki/tokens.key" --flex-volume-plugin-dir "$state/flexvolume"
      --cluster-signing-cert-file "$pki/ca.crt" --cluster-signing-key-file "$pki/ca.key"
      --node-monitor-grace-period 20s) ;;
    scheduler) ;;
    *) die "unknown component '$1'" ;;
  esac
  kubeconfig "system:kube-$1" >"$state/$1.kubeconfig"
  start "$1" "kube-$1" --kubeconfig "$state/$1.kubeconfig" --secure-port 0 --leader-elect=false "${extra[@]}"
}

up() {
  local component
  use_kubernetes kube-apiserver "${@/#/kube-}"
  down
  rm -rf "$state"
  mkdir -p "$LOG" "$pki"
  chmod 700 "$state"
  echo "https://$address:26443" >"$state/server"
  create_pki
  start_apiserver
  for component; do start_component "$component"; done
  if running controller-manager; then
    await controller-manager kubectl -n kube-system get serviceaccount/default configmap/kube-root-ca.crt
  fi
}

serve() {
  trap 'down; rm -rf "$state"; rmdir --ignore-fail-on-non-empty "${state%/*}"' EXIT
  up "$@"
  command -v kubectl
  cat >/dev/null
}

restart() {
  use_kubernetes kube-apiserver
  address=$(sed 's|.*//||; s|:.*||' "$state/server")
  stop apiserver
  start_apiserver
}

down() {
  local name
  for name in scheduler controller-manager apiserver etcd; do stop "$name"; done
}

case ${1:-} in
  up | serve | restart | down | kubeconfig) "$@" ;;
  *) usage ;;
esac
