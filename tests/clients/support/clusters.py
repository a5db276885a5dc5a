"""PostgreSQL clusters of a test's own, for what the shared server must not be put through."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import Postgres, environment, service

from support.consuming import unused_port

# PostgreSQL does not run as root.
OWNER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class Cluster(Postgres):
    def __init__(self, folder, programs=None):
        self.port = unused_port()
        super().__init__(f"postgres://postgres@127.0.0.1:{self.port}/postgres")
        self.folder, self.variables = folder, {}
        self.programs = Path(programs or (Path(service("POSTGRES_FOLDER")) / "bin").read_text().strip())

    def run(self, program, *arguments, check=True):
        """Runs one of PostgreSQL's programs, or another, as the cluster's owner and in its folder."""
        path = self.programs / program
        command = [path if path.exists() else program, *map(str, arguments)]
        options = {"cwd": self.folder, "env": environment(**self.variables), "timeout": 120} | OWNER
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def start(self, **settings):
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "port": self.port} | settings
        options = " ".join(f"-c {name}={value}" for name, value in ({"fsync": "off"} | settings).items())
        self.run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")
        return self

    def crash(self):
        self.run("pg_ctl", "-D", "data", "-m", "immediate", "stop", check=False)


@contextmanager
def cluster(standby_of=None, programs=None):
    """One that is ready to be started."""
    folder = Path(tempfile.mkdtemp())
    if OWNER:
        shutil.chown(folder, OWNER["user"])
    made = Cluster(folder, programs)
    try:
        if standby_of:
            made.run("pg_basebackup", "-d", standby_of.url, "-D", "data", "-R", "-N", "-c", "fast")
        else:
            made.run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        yield made
    finally:
        made.crash()
        shutil.rmtree(folder)


class OwnPostgres(Postgres):
    """A server that the test may stop."""

    def __init__(self, folder):
        self.folder, self.bin = folder, Path((Path(service("POSTGRES_FOLDER")) / "bin").read_text().strip())
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self.port = unused_port()
        super().__init__(f"postgres://postgres@127.0.0.1:{self.port}/postgres")
        self.run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")

    def run(self, program, *arguments, check=True):
        command = [self.bin / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k {self.folder}", "-w", "start")

    def crash(self):
        self.run("pg_ctl", "-m", "immediate", "-w", "stop", check=False)


ODD = {
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Tokyo",
    "extra_float_digits": "-5",
    "bytea_output": "escape",
    "array_nulls": "off",
    "xmloption": "document",
}


@pytest.fixture
def odd(postgres):
    for name, value in ODD.items():
        postgres.sql(f"alter database {postgres.url.rpartition('/')[2]} set {name} = '{value}'")
    return postgres


@pytest.fixture(scope="module")
def abroad():
    """A server that has some locales."""
    if not (shutil.which("localedef") and Path("/usr/share/i18n/locales/de_DE").exists()):
        pytest.skip("needs localedef and the sources of locales")
    with cluster() as server:
        for locale in "de_DE", "ja_JP", "is_IS":
            server.run("localedef", "-i", locale, "-f", "UTF-8", f"./{locale}.UTF-8")
        server.variables = {"LOCPATH": str(server.folder)}
        yield server.start()


def in_locale(server, locale):
    server.sql(f"alter database postgres set lc_monetary = '{locale}.UTF-8'")
    server.sql("drop table if exists orders; create table orders (v money, vs money[])")
