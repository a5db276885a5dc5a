# shellcheck shell=bash
# Installing, starting and stopping the services that tests use. `tests/run` sets $tools, where installs are kept, and
# $scratch. Each start_ function runs in a subshell, and hands its address on through `provide`.

: "${tools:?}" "${scratch:?}"
touch "$scratch/variables" "$scratch/processes"
export AWS_EC2_METADATA_DISABLED=true

provide() {
  printf 'export %s=%q\n' "$1" "$2" >>"$scratch/variables"
}

# Below the range that the system gives to outgoing connections.
free_port() {
  local port
  while port=$((15000 + RANDOM % 15000)); (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
  echo "$port"
}

wait_for_port() {
  for _ in {1..300}; do
    if (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; then return; fi
    sleep 0.1
  done
  return 1
}

debian_install() {
  local sudo=()
  command -v apt-get >/dev/null || return
  ((EUID == 0)) || sudo=(sudo -n)
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

conda_install() {
  micromamba create -y -q -p "$tools/$1" -c conda-forge "${@:2}"
}

# Puts the dependencies of the pom.xml in the first folder into the second.
maven_install() {
  cmp -s "$1/pom.xml" "$2/pom.xml" && return
  rm -rf "$2"
  mkdir -p "$2"
  cp "$1/pom.xml" "$2/next.xml"
  mvn --batch-mode --quiet --file "$2/next.xml" dependency:copy-dependencies -DoutputDirectory="$2"
  mv "$2/next.xml" "$2/pom.xml"
}

# PostgreSQL and PgBouncer refuse to run as root.
unprivileged() {
  if ((EUID == 0)); then setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"; else "$@"; fi
}

own_folder() {
  mkdir "$1"
  ((EUID != 0)) || chown nobody "$1"
}

start_python() {
  local python=$tools/python/bin/python
  if ! cmp -s tests/clients/requirements.txt "$tools/python/requirements.txt"; then
    python3 -m venv --clear "$tools/python" || { debian_install python3 python3-venv && python3 -m venv --clear "$tools/python"; }
    "$python" -m pip install -q -r tests/clients/requirements.txt
    cp tests/clients/requirements.txt "$tools/python/"
  fi
  # One of the manual's commands uses it.
  command -v jq || debian_install jq || true
  provide WEIRGATE_TEST_PYTHON "$python"
}

postgres_folder() {
  local initdb
  for initdb in /usr/lib/postgresql/*/bin/initdb "$tools/postgres/bin/initdb" "$(command -v initdb)"; do
    if [[ -x $initdb ]]; then
      dirname "$initdb"
      return
    fi
  done
  return 1
}

start_postgres() {
  postgres_folder || debian_install postgresql || conda_install postgres postgresql postgis
  local bin port folder=$scratch/postgres
  bin=$(postgres_folder)
  port=$(free_port)
  own_folder "$folder"
  cd "$folder" || return
  unprivileged "$bin/initdb" -D data -U postgres -A trust -E UTF8 --no-locale -N
  # An authority, and a certificate that names localhost but not 127.0.0.1.
  unprivileged openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=authority -keyout authority.key -out authority.crt
  unprivileged openssl req -newkey rsa:2048 -nodes -subj /CN=server -keyout data/server.key -out server.csr
  echo subjectAltName=DNS:localhost >extensions
  unprivileged openssl x509 -req -in server.csr -CA authority.crt -CAkey authority.key -set_serial 1 -days 2 -extfile extensions -out data/server.crt
  chmod 600 data/server.key
  cat >data/pg_hba.conf <<END
local all all trust
hostssl all needs_tls 127.0.0.1/32 trust
host all needs_tls 127.0.0.1/32 reject
host all needs_password 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
END
  echo "$bin" >bin
  unprivileged "$bin/pg_ctl" -D data -l log -w -o "-p $port -c listen_addresses=127.0.0.1 -k $folder -c ssl=on -c max_connections=300" start
  provide WEIRGATE_TEST_POSTGRES "postgres://postgres@127.0.0.1:$port/postgres"
  provide WEIRGATE_TEST_POSTGRES_FOLDER "$folder"
}

start_postgis() {
  local bin version
  bin=$(<"$scratch/postgres/bin")
  version=$(<"$scratch/postgres/data/PG_VERSION")
  available() { "$bin/psql" -XAt "$WEIRGATE_TEST_POSTGRES" -c "select name from pg_available_extensions" | grep -cx postgis; }
  available || debian_install "postgresql-$version-postgis-3" "postgresql-$version-postgis-3-scripts"
  available
  provide WEIRGATE_TEST_POSTGIS yes
}

start_pgbouncer() {
  local port server=${WEIRGATE_TEST_POSTGRES##*:} folder=$scratch/pgbouncer
  PATH=$PATH:/usr/sbin
  command -v pgbouncer || debian_install pgbouncer
  port=$(free_port)
  own_folder "$folder"
  echo '"postgres" ""' >"$folder/users"
  cat >"$folder/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=${server%/*}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = trust
auth_file = $folder/users
pool_mode = transaction
default_pool_size = 2
logfile = $folder/log
pidfile = $folder/pid
END
  unprivileged pgbouncer -d "$folder/pgbouncer.ini"
  wait_for_port "$port"
  cat "$folder/pid" >>"$scratch/processes"
  echo >>"$scratch/processes"
  provide WEIRGATE_TEST_PGBOUNCER "127.0.0.1:$port"
}

start_minio() {
  local port
  PATH=$tools/minio/bin:$PATH
  command -v minio || conda_install minio minio-server
  port=$(free_port)
  MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off MINIO_ROOT_USER=weirgate MINIO_ROOT_PASSWORD=weirgate-secret \
    minio server --address "127.0.0.1:$port" --certs-dir "$scratch/certs" "$scratch/minio" >"$scratch/minio.log" 2>&1 &
  echo $! >>"$scratch/processes"
  wait_for_port "$port"
  provide WEIRGATE_TEST_MINIO "127.0.0.1:$port"
}

start_grpc_tools() {
  [[ -x $tools/grpc/bin/grpcurl ]] || conda_install grpc buf grpcurl
  provide WEIRGATE_TEST_GRPC_TOOLS "$tools/grpc/bin"
}

stop_services() {
  xargs -r kill <"$scratch/processes" 2>/dev/null || true
  # MySQL spins for ever if its files vanish while it shuts down.
  [[ ! -f $scratch/mysql/pid ]] || kill -KILL "$(<"$scratch/mysql/pid")" 2>/dev/null || true
  if [[ -f $scratch/postgres/data/postmaster.pid ]]; then
    (cd "$scratch" && unprivileged "$(<postgres/bin)/pg_ctl" -D postgres/data -m immediate -s stop) || true
  fi
  rm -rf "$scratch" 2>/dev/null || { sleep 1 && rm -rf "$scratch"; }
}
