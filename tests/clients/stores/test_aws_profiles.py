"""S3 keys, regions and endpoints from the files in ~/.aws."""

import pytest
from support.objects import KEY, SECRET
from support.stores import CSV, ROWS, Relay

pytest_plugins = ["support.stores"]

KEYS = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
WRONG_KEYS = KEYS.replace(SECRET, "wrong-secret")


@pytest.fixture
def relay(delta_s3):
    """It notes each request's signature."""
    delta_s3.bucket.put("orders.csv", CSV.encode())
    with Relay(delta_s3.endpoint) as relay:
        relay.seen = []
        relay.handle = lambda request, forward: relay.seen.append(str(request.headers)) or forward()
        yield relay


@pytest.fixture
def home(cli, relay):
    """Writes the two files, and gives the variables that lead there."""

    def write(config="", credentials="", **variables):
        cli.write("home/.aws/config", config.replace("ENDPOINT", f"endpoint_url = http://{relay.address}"))
        cli.write("home/.aws/credentials", credentials)
        # If an endpoint is overlooked, the request for Amazon's own ends at the relay.
        proxy = dict.fromkeys(["HTTPS_PROXY", "https_proxy"], f"http://{relay.address}")
        usual_files = {"HOME": str(cli.folder / "home"), "AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": ""}
        return usual_files | proxy | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"} | variables

    return write


@pytest.fixture
def copy(delta_s3):
    """The arguments that read from the bucket and write to it."""
    return "import", f"s3://{delta_s3.bucket.name}/orders.csv", "--store", f"delta:s3://{delta_s3.root}"


def test_the_default_profile_gives_keys_a_region_and_an_endpoint(cli, delta_s3, relay, home, copy):
    config = "# mine\n[default]\nregion = eu-north-1\nENDPOINT\ns3 =\n  max_concurrent_requests = 20\n"
    shown = cli.output(*copy, "--once", env=home(config, f"[default]\n{KEYS}"))
    assert delta_s3.rows("orders") == ROWS and all("/eu-north-1/s3/" in headers for headers in relay.seen)
    assert SECRET not in shown + str(list(delta_s3.table().history()))


def test_a_named_profile_takes_nothing_from_the_default_and_credentials_beat_config(cli, delta_s3, home, copy):
    config = f"[default]\naws_session_token = stale\n[profile lake]\nENDPOINT\n{WRONG_KEYS}"
    cli.ok(*copy, env=home(config, f"[default]\n{WRONG_KEYS}[lake]\n{KEYS}", AWS_PROFILE="lake"))
    assert delta_s3.rows("orders") == ROWS


@pytest.mark.parametrize("region", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_variables_beat_the_profile(cli, relay, home, copy, region):
    variables = {"AWS_PROFILE": "lake", "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, region: "eu-west-1"}
    config = f"[profile lake]\nregion = eu-north-1\nENDPOINT\n{WRONG_KEYS}aws_session_token = stale\n"
    cli.ok(*copy, env=home(config, **variables))
    assert relay.seen and all("/eu-west-1/s3/" in headers for headers in relay.seen)


def test_the_files_may_be_elsewhere(cli, delta_s3, relay, home, copy):
    config = cli.write("settings", f"[default]\nendpoint_url = http://{relay.address}\n")
    files = {"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": cli.write("keys", f"[default]\n{KEYS}")}
    cli.ok(*copy, env=home("[default]\nENDPOINT\n", f"[default]\n{WRONG_KEYS}", **files))
    assert delta_s3.rows("orders") == ROWS


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[default]\nENDPOINT\n", '"lake"'),
        ("[profile lake]\nENDPOINT\nrole_arn = arn:aws:iam::1:role/r\n", "export-credentials"),
        ("[profile lake]\nENDPOINT\ncredential_process = touch ran\n", "credential_process"),
    ],
)
def test_a_profile_that_is_missing_or_indirect_is_refused_before_any_request(cli, relay, home, copy, config, words):
    assert words in cli.failure(*copy, env=home(config, AWS_PROFILE="lake"))
    assert relay.seen == [] and not (cli.folder / "ran").exists()
