# shellcheck shell=bash
# Installing and starting the emulators of Azure's and Google's object storage. `tests/run` sources this after services.sh.

: "${tools:?}" "${scratch:?}"

start_azurite() {
  local port version=3.37.0
  local home=$tools/azurite-$version
  recent() { node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' && command -v npm; }
  PATH=$tools/node/bin:$PATH
  recent || conda_install node nodejs=22
  hash -r
  if [[ ! -f $home/installed ]]; then
    npm install --prefix "$home" --ignore-scripts --no-audit --no-fund --no-update-notifier "azurite@$version"
    touch "$home/installed"
  fi
  port=$(free_port)
  cd "$scratch" || return
  AZURITE_ACCOUNTS=weirgate:$(printf weirgate-secret | base64) APPLICATION_INSIGHTS_NO_STATSBEAT=true \
    "$home/node_modules/.bin/azurite-blob" --blobHost 127.0.0.1 --blobPort "$port" --inMemoryPersistence \
    --disableTelemetry --skipApiVersionCheck --silent >azurite.log 2>&1 &
  echo $! >>processes
  # It loads slowly on a busy machine.
  wait_for_port "$port" || wait_for_port "$port" || wait_for_port "$port"
  provide WEIRGATE_TEST_AZURITE "127.0.0.1:$port"
}

start_fake_gcs() {
  : "${WEIRGATE_TEST_GO:?fake-gcs-server is built with Go}"
  local port version=1.56.1
  local home=$tools/fake-gcs-server-$version
  # Without optimisation it builds sooner.
  [[ -x $home/fake-gcs-server ]] || GOBIN=$home GOTOOLCHAIN=local CGO_ENABLED=0 XDG_CONFIG_HOME=$tools/go-settings \
    go install -gcflags='all=-N -l' -ldflags='-s -w' "github.com/fsouza/fake-gcs-server@v$version"
  port=$(free_port)
  "$home/fake-gcs-server" -scheme http -host 127.0.0.1 -port "$port" -public-host 127.0.0.1 -backend memory \
    -log-level error >"$scratch/fake-gcs.log" 2>&1 &
  echo $! >>"$scratch/processes"
  wait_for_port "$port"
  provide WEIRGATE_TEST_FAKE_GCS "127.0.0.1:$port"
}
