# shellcheck shell=bash
# What the tests of replicas need: the newest PostgreSQL, and Debezium's engine. `tests/run` sources this after services.sh.

: "${tools:?}" "${scratch:?}"

# Each test makes its own clusters. The programs lie where a user other than root can run them.
start_postgres_18() {
  micromamba create -y -q -p "$scratch/postgres-18" -c conda-forge postgresql=18
  provide WEIRGATE_TEST_POSTGRES_18 "$scratch/postgres-18/bin"
}

start_debezium() {
  : "${WEIRGATE_TEST_JAVA:?Debezium runs on Java}"
  maven_install tests/support/debezium "$tools/debezium"
  provide WEIRGATE_TEST_DEBEZIUM "$tools/debezium"
}
