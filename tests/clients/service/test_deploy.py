"""deploy/, checked by a real Kubernetes API server, Compose's own parser, Prometheus and weirgate itself."""

import base64
import json
import re
import secrets
import shutil
import socket
import subprocess
import tomllib
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pyarrow as pa
import pytest
import yaml
from conftest import ROOT, environment, service
from pyarrow import fs
from support.consuming import events, wait_for_rows
from support.serving import ORDER_ROWS, wait_for

pytest_plugins = ["support.serving", "support.consuming", "support.replicating"]
# One worker, so that one API server is started.
pytestmark = pytest.mark.xdist_group("deploy")

DEPLOY = ROOT / "deploy"
SECRETS = {
    "PRODUCER_TOKEN": secrets.token_hex(24),
    "STORE_URL": "postgres://loader@127.0.0.1/warehouse",
    "LEDGER_URL": "postgres://loader@127.0.0.1/jobs",
    "STAGING_URL": "s3://staging/parts",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "loader",
    "AWS_SECRET_ACCESS_KEY": secrets.token_hex(24),
}
COMPOSE_SECRETS = {name: secrets.token_hex(24) for name in ("WEIRGATE_TOKEN", "POSTGRES_PASSWORD", "MINIO_PASSWORD")}


def tool(name):
    return Path(service("KUBERNETES")) / name


def run(*command, stdin="", cwd=None, **variables):
    # No tool may find the user's own cluster.
    options = {"cwd": cwd, "env": environment(KUBECONFIG="/dev/null", **variables), "timeout": 120}
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, **options)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_certificate(folder):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "tls.key", "-out", "tls.crt"]
    output(run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", *subject, *files, cwd=folder))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(name, folder, flags):
    command = [tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl against an API server with no controllers and no nodes. A warning is a failure."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    make_certificate(folder)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    *others, port = free_ports(3)
    client, peer = (f"http://127.0.0.1:{other}" for other in others)
    address = f"https://127.0.0.1:{port}"
    etcd = {
        "data-dir": "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    api = {
        "etcd-servers": client,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": "tls.crt",
        "tls-private-key-file": "tls.key",
        "token-auth-file": "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": address,
        "service-account-key-file": "tls.key",
        "service-account-signing-key-file": "tls.key",
        "service-cluster-ip-range": "10.0.0.0/24",
    }

    def kubectl(*arguments, objects=()):
        access = [f"--server={address}", f"--token={token}", "--certificate-authority=tls.crt", "--cache-dir=cache"]
        command = [tool("kubectl"), *access, "--warnings-as-errors", *arguments]
        return run(*command, stdin=yaml.safe_dump_all(objects), cwd=folder)

    with running("etcd", folder, etcd), running("kube-apiserver", folder, api) as server:
        wait_for(lambda: server.poll() is not None or kubectl("get", "--raw=/readyz").returncode == 0)
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        yield kubectl


def kustomize(folder, variables):
    """Builds a copy of the manifests, with these in secrets.env."""
    copy = shutil.copytree(DEPLOY / "kubernetes", folder / "kubernetes", ignore=shutil.ignore_patterns("secrets.env"))
    if variables:
        (copy / "secrets.env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    return run(tool("kubectl"), "kustomize", copy)


@pytest.fixture
def manifests(tmp_path):
    """The objects by their kind."""
    return {found["kind"]: found for found in yaml.safe_load_all(output(kustomize(tmp_path, SECRETS)))}


def pod(manifests):
    return manifests["Deployment"]["spec"]["template"]["spec"]


def test_an_api_server_accepts_the_manifests_and_their_pod_under_the_restricted_profile(kubectl, manifests):
    assert manifests["Namespace"]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"

    output(kubectl("apply", "--filename=-", objects=manifests.values()))

    kinds = "deployment,service,hpa,pdb,networkpolicy,configmap,secret"
    assert len(output(kubectl("get", kinds, "--namespace=weirgate", "--output=name")).split()) == 7
    output(create_pod(kubectl, manifests))


def create_pod(kubectl, manifests):
    """Does the work of the controllers, since the profile is only enforced on pods."""
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "weirgate"}}
    output(kubectl("apply", "--filename=-", objects=[manifests["Namespace"], account]))
    metadata = {"generateName": "weirgate-", "namespace": "weirgate"}
    replica = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod(manifests)}
    return kubectl("create", "--filename=-", objects=[replica])


def test_an_api_server_rejects_an_unhardened_copy(kubectl, manifests):
    del pod(manifests)["containers"][0]["securityContext"]

    replica = create_pod(kubectl, manifests)
    deployment = kubectl("apply", "--dry-run=server", "--filename=-", objects=[manifests["Deployment"]])

    for done in (replica, deployment):
        assert done.returncode != 0
        assert 'PodSecurity "restricted:latest"' in done.stderr


def check_as_the_pod_would(weirgate, manifests, **changes):
    (container,) = pod(manifests)["containers"]
    (settings,) = (volume["projected"] for volume in pod(manifests)["volumes"] if "projected" in volume)
    assert {"configMap": {"name": manifests["ConfigMap"]["metadata"]["name"]}} in settings["sources"]
    assert container["envFrom"] == [{"secretRef": {"name": manifests["Secret"]["metadata"]["name"]}}]
    for name, text in manifests["ConfigMap"]["data"].items():
        weirgate.write(name, text)
    make_certificate(weirgate.folder)
    variables = {name: base64.b64decode(value).decode() for name, value in manifests["Secret"]["data"].items()}
    return weirgate.run(*container["args"], "--check", env=variables | changes)


def test_the_pods_configuration_passes_the_check(weirgate, manifests):
    done = check_as_the_pod_would(weirgate, manifests)
    assert done.returncode == 0, done.stderr.decode()


def test_the_manifests_hold_no_secret_and_do_not_work_without_one(weirgate, manifests, tmp_path):
    lines = (DEPLOY / "kubernetes/secrets.env.example").read_text().splitlines()
    assert [line for line in lines if line and not line.startswith("#")] == [f"{name}=" for name in SECRETS]

    assert "secrets.env" in kustomize(tmp_path / "bare", None).stderr
    unfilled = check_as_the_pod_would(weirgate, manifests, PRODUCER_TOKEN="")
    assert unfilled.returncode != 0
    assert "producer" in unfilled.stderr.decode()


def test_a_pod_has_time_to_drain_and_a_place_to_spool(manifests):
    settings = yaml.safe_load(manifests["ConfigMap"]["data"]["weirgate.yaml"])
    (container,) = pod(manifests)["containers"]

    draining = container["lifecycle"]["preStop"]["sleep"]["seconds"] + int(settings["grace_period"].removesuffix("s"))
    assert pod(manifests)["terminationGracePeriodSeconds"] >= draining + 15
    writable = [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")]
    assert {"name": "TMPDIR", "value": writable[0]} in container["env"]
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {"grpc": settings["listen"], "http": settings["http"]}


@pytest.fixture
def overlay(tmp_path):
    """The objects of deploy/consumer by their kind."""
    kustomize(tmp_path, SECRETS)
    copy = shutil.copytree(DEPLOY / "consumer", tmp_path / "consumer")
    example = (copy / "secrets.env.example").read_text().replace("BROKERS=", "BROKERS=127.0.0.1:9093")
    (copy / "secrets.env").write_text(example.replace("=\n", "=filled\n"))
    return {found["kind"]: found for found in yaml.safe_load_all(output(run(tool("kubectl"), "kustomize", copy)))}


def test_the_consumer_overlay_is_accepted_and_keeps_the_other_settings(kubectl, weirgate, overlay):
    output(kubectl("apply", "--filename=-", objects=[overlay["Namespace"]]))
    output(kubectl("apply", "--dry-run=server", "--filename=-", objects=overlay.values()))
    done = check_as_the_pod_would(weirgate, overlay)
    assert done.returncode == 0, done.stderr.decode()

    settings = yaml.safe_load(overlay["ConfigMap"]["data"]["weirgate.yaml"])
    assert settings.pop("consumers")
    assert settings == yaml.safe_load((DEPLOY / "kubernetes/weirgate.yaml").read_text())


def test_a_server_with_the_overlays_consumer_follows_its_topic(serve, topic, postgres):
    consumers = yaml.safe_load((DEPLOY / "consumer/weirgate.yaml").read_text())["consumers"]
    consumers["orders"]["source"] = consumers["orders"]["source"].replace("/orders", f"/{topic.name}")
    consumers["orders"]["kafka"]["ssl.ca.location"] = service("KAFKA_AUTHORITY")
    login = {"KAFKA_BROKERS": service("KAFKA_SASL_SSL"), "KAFKA_USER": "weirgate", "KAFKA_PASSWORD": "kafka-secret"}
    topic.send(*events(0, 2), {"id": 1, "item": "nail"}, None, key="0")
    topic.send(b"{")

    server = serve(postgres, consumers=consumers, env=login)

    wait_for_rows(postgres, 1, "orders_dead_letters")
    assert postgres.sql("select id, item from orders where produced_at is not null") == [(1, "nail")]
    assert "kafka-secret" not in server.log.read_text()


def compose(folder, **variables):
    """What Compose makes of the file. It needs no engine for this."""
    files = ["--file", DEPLOY / "compose.yaml", "--env-file", "/dev/null"]
    return run(tool("docker-compose"), *files, "config", "--format", "json", DOCKER_CONFIG=str(folder), **variables)


@pytest.fixture
def composed(tmp_path):
    return json.loads(output(compose(tmp_path, **COMPOSE_SECRETS)))["services"]["weirgate"]


def mounted_settings(composed):
    (source,) = (volume["source"] for volume in composed["volumes"] if volume["target"] == composed["command"][-1])
    return source


def test_composes_configuration_passes_the_check(weirgate, composed):
    command = [*composed["command"][:-1], mounted_settings(composed), "--check"]
    done = weirgate.run(*command, env=composed["environment"])
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("secret", COMPOSE_SECRETS)
def test_compose_has_no_default_for_a_secret(tmp_path, secret):
    done = compose(tmp_path, **COMPOSE_SECRETS | {secret: ""})
    assert done.returncode != 0
    assert secret in done.stderr


@pytest.fixture
def staging():
    """The variables for a bucket of the test's own."""
    endpoint, name = service("MINIO"), f"staging-{uuid.uuid4().hex}"
    access = {"access_key": "weirgate", "secret_key": "weirgate-secret", "region": "us-east-1", "scheme": "http"}
    files = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, **access)
    files.create_dir(name)
    return {
        "STAGING_URL": f"s3://{name}/parts",
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_SECRET_ACCESS_KEY": access["secret_key"],
    }


def test_a_server_with_composes_settings_is_healthy_and_commits_a_shared_import(serve, composed, postgres, staging):
    variables = composed["environment"] | staging | {"STORE_URL": postgres.url, "LEDGER_URL": postgres.url}
    server = serve(None, "--config", mounted_settings(composed), env=variables)
    caller = server.caller(COMPOSE_SECRETS["WEIRGATE_TOKEN"])

    shared = caller.action("begin", {"tables": [{"table": "orders"}]})
    caller.action("commit", shared | {"tokens": [caller.push(shared)["token"]]})

    assert postgres.sql("select * from orders order by id") == ORDER_ROWS
    health = [part.replace("9464", server.http.rpartition(":")[2]) for part in composed["healthcheck"]["test"][1:]]
    output(run(*health))


def test_the_image_is_built_with_the_crates_rust_and_runs_as_the_pods_user():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    rust = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["rust-version"]
    deployment = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())

    assert f"FROM rust:{rust}-" in dockerfile
    assert f"USER {pod({'Deployment': deployment})['securityContext']['runAsUser']}:" in dockerfile


def test_the_images_context_holds_every_file_that_the_code_includes():
    kept = [ROOT / line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    assert all(path.exists() for path in kept)
    for source in (ROOT / "src").rglob("*.rs"):
        for name in re.findall(r'include_(?:str|bytes)!\("([^"]+)"\)', source.read_text()):
            assert any((source.parent / name).resolve().is_relative_to(path) for path in kept), name


def alerts():
    (group,) = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def alert_queries():
    return list(alerts().values())


def following(topic):
    return {"source": topic.url, "table": "events", "batch_time": "100ms"}


def dashboard_queries():
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def metrics(*texts):
    return set(re.findall(r"\bweirgate_\w+", " ".join(texts)))


def test_the_dashboard_shows_exactly_the_documented_metrics():
    shown = {re.sub("_(bucket|sum)$", "", name) for name in metrics(*dashboard_queries())}
    assert shown == metrics((ROOT / "docs/operations.md").read_text())


def test_a_running_server_exposes_every_metric_of_the_alerts_and_the_dashboard(serve, sqlite, topic, shop):
    replica = {"source": shop.url, "source_tables": ["orders=copy"]}
    server = serve(sqlite, consumers={"shop": following(topic), "copy": replica})
    wait_for(lambda: server.series("weirgate_replication_held_bytes"))
    server.push(["orders"])
    with pytest.raises(pa.ArrowInvalid):
        server.push(["orders"], marker=False)
    wait_for(
        lambda: server.metric('weirgate_imports_total{status="failed"}') and "consumer_lag" in server.get("/metrics")
    )

    exposed = set(re.findall(r"^weirgate_\w+", server.get("/metrics"), re.MULTILINE))

    assert metrics(*alert_queries(), *dashboard_queries()) - exposed == set()
    assert server.metric('weirgate_actor_wait_seconds_count{actor="sink"')


@contextmanager
def prometheus_on(server, folder):
    """Gives a function that calls its API, once it has scraped the server twice."""
    (port,) = free_ports(1)
    scrape = {"job_name": "weirgate", "scrape_interval": "250ms", "static_configs": [{"targets": [server.http]}]}
    settings = {"rule_files": [str(DEPLOY / "monitoring/alerts.yaml")], "scrape_configs": [scrape]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))

    def ask(path, **parameters):
        with urlopen(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}", timeout=30) as response:
            return json.load(response)["data"]

    def has_scraped_twice():
        assert prometheus.poll() is None, (folder / "prometheus.log").read_text()
        with suppress(OSError):
            return ask("query", query="count_over_time(weirgate_rows_total[1m]) > 1")["result"]

    with running("prometheus", folder, {"web.listen-address": f"127.0.0.1:{port}"}) as prometheus:
        wait_for(has_scraped_twice)
        yield ask


def test_prometheus_loads_the_alerts_and_finds_data_for_every_panel(serve, sqlite, tmp_path):
    server = serve(sqlite)
    server.push(["orders"])

    with prometheus_on(server, tmp_path) as ask:
        assert len(ask("rules")["groups"][0]["rules"]) == len(alert_queries())
        assert [query for query in alert_queries() if ask("query", query=query)["result"]] == []
        for query in dashboard_queries():
            assert ask("query", query=query.replace("$__rate_interval", "1m").replace("$instance", ".*"))["result"], (
                query
            )


def test_a_consumer_that_stops_or_keeps_failing_meets_an_alerts_condition(serve, sqlite, topics, tmp_path):
    broken, missing, sound = topics(), topics(0), topics()
    broken.send(b"{")
    consumers = {"broken": following(broken), "missing": following(missing), "sound": following(sound)}
    server = serve(sqlite, consumers=consumers)

    def alerted():
        found = {name: ask("query", query=query)["result"] for name, query in alerts().items() if "Consumer" in name}
        return {name: [series["metric"]["consumer"] for series in result] for name, result in found.items()}

    with prometheus_on(server, tmp_path) as ask:
        assert wait_for(lambda: all((found := alerted()).values()) and found) == {
            "WeirgateConsumerStopped": ["broken"],
            "WeirgateConsumerRetrying": ["missing"],
            "WeirgateConsumerStalled": ["broken"],
        }
