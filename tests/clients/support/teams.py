"""What the tests of a server that several teams share have in common."""

from support.callers import secret
from support.pushing import Http

ROW = [{"id": 1, "item": "nail"}]


def tokens(*plain, **limited):
    """The configuration of tokens: some by name alone, and some with settings."""
    return {name: {"secret": secret(name)} | more for name, more in ({name: {} for name in plain} | limited).items()}


def http(server, name=None):
    return Http(server.address, name and secret(name))


def refusals(server):
    """The counts above zero, by cause and caller."""
    series = server.series("weirgate_refusals_total")
    return {(labels["cause"], labels["caller"]): value for labels, value in series if value}


def start_body(client, table, first=b"", length=2**30):
    """Sends the start of a push and falls silent. The connection takes the rest."""
    headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(length)}
    return client.start("POST", f"/v1/tables/{table}", first, headers)
