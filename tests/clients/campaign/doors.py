"""The ways into one replica, and what each reply means for a push."""

import http.client

import pyarrow as pa
from support.pushing import Http, NamedStream
from support.serving import REFUSED, code

from .model import require
from .traffic_model import COLUMNS, Outcome

FLIGHT_ERRORS = OSError, *REFUSED
FINAL_CODES = "INVALID_ARGUMENT", "FAILED_PRECONDITION", "ALREADY_EXISTS"
SCHEMA = pa.schema(zip(COLUMNS, [pa.string(), pa.int64(), pa.int64(), pa.int64(), pa.string()]))


def arrow_batch(rows):
    """Amounts go as text if one is no number."""
    columns = list(map(list, zip(*rows)))
    fields = list(SCHEMA)[: len(columns)]
    if any(isinstance(amount, str) for amount in columns[2]):
        columns[2], fields[2] = list(map(str, columns[2])), fields[2].with_type(pa.string())
    return pa.record_batch(columns, pa.schema(fields))


def outcome_of(error):
    """Of a Flight call. A status that gRPC made has none of the server's details, and says nothing of the rows."""
    if code(error) in FINAL_CODES:
        return Outcome.REJECTED
    details = getattr(error, "extra_info", b"")
    require(b"internal" not in details, f"an internal error: {error}")
    is_servers = b"weirgate" in details or code(error) == "ABORTED"
    return Outcome.REFUSED if is_servers and b"commit_unknown" not in details else Outcome.UNKNOWN


class Door:
    def __init__(self, client, table):
        self.client, self.table = client, table

    def send(self, push):
        """The outcome of one try, and the message of an error."""
        return self.post(push) if push.protocol == "HTTP" else self.put(push)

    def post(self, push):
        rows = [dict(zip(COLUMNS, row)) for row in push.rows]
        try:
            answer = Http(self.client.address).push(self.table, rows, push.key, **push.options)
        except (OSError, http.client.HTTPException) as error:
            return Outcome.UNKNOWN, repr(error)
        if answer.status == 200:
            return Outcome(answer.json["status"]), ""
        problem = answer.json
        require(answer.status in (409, 422, 429, 503), f"{push.name} got {problem}")
        if problem["kind"] == "commit_unknown":
            return Outcome.UNKNOWN, problem["detail"]
        return Outcome.REJECTED if answer.status == 422 else Outcome.REFUSED, problem["detail"]

    def put(self, push):
        command = {"table": self.table} | ({"key": push.key} if push.key else {}) | push.options
        try:
            return Outcome(self.client.push(command, pa.table(arrow_batch(push.rows)))["status"]), ""
        except FLIGHT_ERRORS as error:
            return outcome_of(error), str(error)

    def open(self, name):
        return NamedStream(self.client, name, self.table, pa.schema(list(SCHEMA)[:-1]))

    def write(self, stream, position, rows):
        stream.write(position, arrow_batch(rows))
