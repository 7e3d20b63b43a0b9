#!/usr/bin/env bash
# A real OpenStack 2026.2 control plane on 127.0.0.1, with no hypervisor and no data plane:
# Keystone, Placement, Glance, Nova (two zones), Neutron and Octavia.
#
#   openstack.sh install     Debian packages (needs root) and a Python 3.11 environment
#   openstack.sh up          start what is not running; the first run also fills the cloud
#   openstack.sh servers N   boot N more servers, and print "ID NAME" for each
#   openstack.sh sql TEXT    run a statement, to stage a state that no API can set
#   openstack.sh down        stop everything; remove $LAB_DIR/data afterwards to start afresh
#
# Everything lives in $LAB_DIR. `up` leaves clouds.yaml (demo, demo-appcred, other, admin),
# cloud.conf and cloud-appcred.conf there; the last two are for "demo", a plain member.
# $LAB_DIR/overrides/nova.conf, neutron.conf and so on are appended to the configuration.
# Ports are fixed and passwords are "lab". Under systemd, Debian also starts a RabbitMQ of its
# own on the same port. So prefer a network namespace:
#
#   ip netns add lab && ip -n lab link set lo up && ip netns exec lab openstack.sh up
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
# shellcheck source=hack/lib/daemons.sh
source "$ROOT/hack/lib/daemons.sh"

FILES=$ROOT/hack/lab/openstack
LAB_DIR=$(realpath -m "${LAB_DIR:-$CACHE/lab}")
ETC=$LAB_DIR/etc DATA=$LAB_DIR/data LOG=$LAB_DIR/log RUN=$LAB_DIR/run
export LAB_DIR PATH=$LAB_DIR/venv/bin:$PATH:/usr/sbin

install() {
  apt_install curl openssl mariadb-server-core mariadb-client-core rabbitmq-server python3-venv
  mkdir -p "$LAB_DIR" && chmod 700 "$LAB_DIR"
  [[ -x $LAB_DIR/venv/bin/python ]] || python3 -m venv "$LAB_DIR/venv"
  "$LAB_DIR/venv/bin/python" -m pip install -q uv==0.14.0
  uv pip install -q --no-cache --compile-bytecode --python "$LAB_DIR/venv/bin/python" \
    -r "$FILES/requirements.txt"
}

# configure NAME: writes $ETC/NAME.conf.
configure() {
  local auth='auth_type = password\nauth_url = http://127.0.0.1:5000/v3\nusername = service'
  auth+='\npassword = lab\nproject_name = service\nuser_domain_id = default\nproject_domain_id = default'
  local sources=("$FILES/common.conf" "$FILES/$1.conf")
  [[ ! -f $LAB_DIR/overrides/$1.conf ]] || sources+=("$LAB_DIR/overrides/$1.conf")
  sed -e "s|@LAB_DIR@|$LAB_DIR|; s|@SERVICE_AUTH@|$auth|" \
    -e "s|@DB(\(.*\))@|mysql+pymysql://root@localhost/\1?charset=utf8\&unix_socket=$RUN/db.sock|" \
    -e "s|@AMPHORA_NETWORK@|$(cat "$DATA/amphora-network" 2>/dev/null)|" \
    "${sources[@]}" >"$ETC/$1.conf"
}

# serve NAME PORT MODULE
serve() { start "$1" gunicorn -c "$FILES/gunicorn.conf.py" -b "127.0.0.1:$2" "$3:application"; }

# once STEP: runs the function STEP unless it has succeeded on this data before.
once() {
  [[ -e $DATA/$1.done ]] && return
  echo "first run: $1 (log: $LOG/$1.log)"
  "$1" &>"$LOG/$1.log" & # not on the left of ||, which would switch off `set -e` in it
  wait $! || die "$1 failed; run 'down' and remove $DATA before trying again"
  touch "$DATA/$1.done"
}

sql() { mariadb --no-defaults -S "$RUN/db.sock" -u root -Ne "$1"; }
answers() { curl -s --noproxy '*' -m 60 "http://127.0.0.1:$1/"; }
listening() { : <"/dev/tcp/127.0.0.1/$1"; }
manage_nova() { nova-manage --config-file "$ETC/nova.conf" "$@"; }
# reported HOST BINARY TIME: a Nova service sends its first heartbeat once it takes messages.
reported() {
  [[ $(sql "SELECT 1 FROM nova.services WHERE host = '$1' AND \`binary\` = '$2' AND last_seen_up > '$3'") ]]
}

create_database() {
  mariadb-install-db --no-defaults --datadir="$DATA/db" --auth-root-authentication-method=normal
}

create_schemas() {
  local db others owner=(--keystone-user "$(id -u)" --keystone-group "$(id -g)")
  for db in keystone placement glance neutron nova nova_api nova_cell0 octavia; do
    sql "CREATE DATABASE IF NOT EXISTS $db CHARACTER SET utf8"
  done
  (
    neutron-db-manage --config-file "$ETC/neutron.conf" upgrade heads
    octavia-db-manage --config-file "$ETC/octavia.conf" upgrade head
    glance-manage --config-file "$ETC/glance-api.conf" db_sync
    placement-manage --config-file "$ETC/placement.conf" db sync
  ) &
  others=$!
  keystone-manage --config-file "$ETC/keystone.conf" db_sync
  keystone-manage --config-file "$ETC/keystone.conf" fernet_setup "${owner[@]}"
  keystone-manage --config-file "$ETC/keystone.conf" credential_setup "${owner[@]}"
  keystone-manage --config-file "$ETC/keystone.conf" bootstrap --bootstrap-password lab \
    --bootstrap-region-id RegionOne --bootstrap-{public,internal}-url=http://127.0.0.1:5000/v3
  manage_nova api_db sync
  manage_nova cell_v2 map_cell0
  manage_nova cell_v2 create_cell --name cell1
  manage_nova db sync
  openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=lab \
    -keyout "$DATA/octavia-ca.key" -out "$DATA/octavia-ca.crt"
  wait "$others"
}

create_identities() { python "$FILES/seed.py" identity; }

create_cloud() {
  manage_nova cell_v2 discover_hosts
  python "$FILES/seed.py" cloud
}

start_rabbitmq() {
  start epmd epmd -address 127.0.0.1 # it always adds ::1
  await epmd listening 4369
  HOME=$DATA RABBITMQ_NODENAME=lab@localhost RABBITMQ_NODE_IP_ADDRESS=127.0.0.1 \
    RABBITMQ_MNESIA_BASE=$RUN/rabbitmq RABBITMQ_LOG_BASE=$LOG RABBITMQ_LOGS=- \
    RABBITMQ_ENABLED_PLUGINS_FILE=$RUN/rabbitmq-plugins RABBITMQ_CONFIG_FILE=$ETC/rabbitmq \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}' \
    start rabbitmq /usr/lib/rabbitmq/bin/rabbitmq-server
}

up() {
  local name began
  began=$(date -u '+%F %T')
  [[ -x $LAB_DIR/venv/bin/nova-manage ]] || die "run 'install' first"
  mkdir -p "$ETC" "$DATA/nova" "$LOG" "$RUN"
  cd "$RUN"
  for name in keystone placement glance-api neutron nova octavia; do configure "$name"; done
  export TMPDIR=$RUN OS_{KEYSTONE,PLACEMENT,GLANCE,NEUTRON,NOVA}_CONFIG_DIR="$ETC"
  export OS_NEUTRON_CONFIG_FILES=neutron.conf PYTHONPATH=$FILES/plugin PYTHONDONTWRITEBYTECODE=1
  export OS_NOVA_CONFIG_FILES="$LAB_DIR/venv/etc/nova/api-paste.ini;nova.conf"
  cp -f "$LAB_DIR/venv/etc/glance/glance-api-paste.ini" "$ETC"

  once create_database
  start mariadb mariadbd --no-defaults --user="$(id -un)" --datadir="$DATA/db" \
    --socket="$RUN/db.sock" --skip-networking --max-connections=500 \
    --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 --debug-no-sync
  start_rabbitmq
  await mariadb sql 'SELECT 1'
  once create_schemas

  serve keystone 5000 keystone.wsgi.api
  serve placement 8778 placement.wsgi.api
  serve glance 9292 glance.wsgi.api
  await rabbitmq listening 5672
  serve neutron 9696 neutron.wsgi.api
  await keystone answers 5000
  once create_identities
  await placement answers 8778

  start nova-conductor nova-conductor --config-file "$ETC/nova.conf"
  start nova-scheduler nova-scheduler --config-file "$ETC/nova.conf"
  serve nova-api 8774 nova.wsgi.osapi_compute
  serve nova-metadata 8775 nova.wsgi.metadata
  for name in compute-a compute-b; do
    mkdir -p "$DATA/$name"
    # A compute service refuses to start with database settings in reach.
    sed "/^connection = /d; s|^host = .*|host = $name|; s|^state_path = .*|state_path = $DATA/$name|" \
      "$ETC/nova.conf" >"$ETC/$name.conf"
    start "$name" nova-compute --config-file "$ETC/$name.conf"
  done
  for name in glance:9292 neutron:9696 nova-api:8774 nova-metadata:8775; do
    await "${name%:*}" answers "${name#*:}"
  done
  for name in nova-conductor nova-scheduler; do await "$name" reported controller "$name" "$began"; done
  for name in compute-a compute-b; do await "$name" reported "$name" nova-compute "$began"; done
  once create_cloud

  configure octavia
  APP_ARGS=--config-file=$ETC/octavia.conf serve octavia-api 9876 octavia.wsgi.api
  start octavia-worker octavia-worker --config-file "$ETC/octavia.conf"
  await octavia-api answers 9876
  await octavia-worker grep -q 'Starting V2 consumer' "$LOG/octavia-worker.log"
  echo "OpenStack is up: $LAB_DIR/clouds.yaml, $LAB_DIR/cloud.conf"
}

down() {
  local file name
  for file in "$RUN"/*.pid; do
    name=$(basename "$file" .pid)
    [[ $name == mariadb ]] || stop "$name"
  done
  # Only the database holds anything worth a clean stop.
  stop mariadb TERM
  rm -rf "$RUN"
}

case ${1:-} in
  install | up | down) "$1" ;;
  sql) sql "${2:?which statement?}" ;;
  servers) python "$FILES/seed.py" servers "${2:?how many?}" ;;
  *) usage ;;
esac
