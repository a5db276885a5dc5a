# shellcheck shell=bash
# Installing and starting MySQL. `tests/run` sources this after services.sh.

: "${tools:?}" "${scratch:?}"

# Debian has no build of MySQL's own ODBC driver, so it is reached through MariaDB's.
start_mysql() {
  : "${WEIRGATE_TEST_ODBC:?MySQL is reached through ODBC}"
  local port mysqld=$tools/mysql/bin/mysqld folder=$scratch/mysql
  [[ -x $mysqld ]] || conda_install mysql 'mysql-server=8.4'
  port=$(free_port)
  mkdir "$folder"
  cat >"$folder/setup.sql" <<END
create database weirgate;
create user weirgate@'127.0.0.1' identified by 'mysql-secret';
grant all on *.* to weirgate@'127.0.0.1' with grant option;
END
  local server=("$mysqld" --no-defaults --user="$(id -un)" --datadir="$folder/data" --innodb-redo-log-capacity=16M)
  "${server[@]}" --initialize-insecure --init-file="$folder/setup.sql"
  "${server[@]}" --socket="$folder/socket" --port="$port" --bind-address=127.0.0.1 --skip-name-resolve --mysqlx=OFF \
    >"$scratch/mysql.log" 2>&1 &
  echo $! >"$folder/pid"
  wait_for_port "$port"
  provide WEIRGATE_TEST_MYSQL \
    "Driver={MariaDB Unicode};Server=127.0.0.1;Port=$port;Database=weirgate;Uid=weirgate;Pwd=mysql-secret;Charset=utf8mb4"
}
