# shellcheck shell=bash
# Installing and starting Neo4j, embedded in neo4j/Server.java. `tests/run` sources this after services.sh.

: "${tools:?}" "${scratch:?}"

start_neo4j() {
  : "${WEIRGATE_TEST_JAVA:?Neo4j runs on Java}"
  local port process password=neo4j-secret source=tests/support/neo4j jars=$tools/neo4j folder=$scratch/neo4j
  maven_install "$source" "$jars"
  port=$(free_port)
  mkdir "$folder"
  # A transaction's memory is small so that a test can exceed it. Tests give wrong passwords, which must lock nobody out.
  cat >"$folder/neo4j.conf" <<END
server.bolt.enabled=true
server.bolt.listen_address=127.0.0.1:$port
server.bolt.advertised_address=127.0.0.1:$port
server.bolt.telemetry.enabled=false
client.allow_telemetry=false
dbms.usage_report.enabled=false
dbms.security.auth_enabled=true
dbms.security.auth_max_failed_attempts=0
server.memory.pagecache.size=64m
db.memory.transaction.max=32m
db.tx_log.preallocate=false
END
  java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$jars/*" "$source/Server.java" "$folder" "$password" \
    >"$scratch/neo4j.log" 2>&1 &
  process=$!
  echo "$process" >>"$scratch/processes"
  # The port opens before the password is set.
  for _ in {1..900}; do
    if grep -qx ready "$scratch/neo4j.log"; then
      provide WEIRGATE_TEST_NEO4J "neo4j://neo4j:$password@127.0.0.1:$port"
      return
    fi
    kill -0 "$process" || break
    sleep 0.2
  done
  cat "$scratch/neo4j.log"
  return 1
}
