"""A container in Azurite and a bucket in fake-gcs-server. Each has a `url`, and the `variables` that lead to it."""

import base64
import json
import uuid
from urllib.parse import quote, unquote

import pytest
from conftest import service
from pyarrow.fs import AzureFileSystem, FileSelector, FileType

from support.objects import KEY, SECRET
from support.stores import Relay, Request


class AzureContainer:
    def __init__(self, endpoint):
        self.name = f"test{uuid.uuid4().hex}"
        self.url, self.secret = f"az://{self.name}", base64.b64encode(SECRET.encode()).decode()
        places = dict.fromkeys(["blob_storage_authority", "dfs_storage_authority"], endpoint)
        schemes = dict.fromkeys(["blob_storage_scheme", "dfs_storage_scheme"], "http")
        self.files = AzureFileSystem(KEY, account_key=self.secret, **places, **schemes)
        self.files.create_dir(self.name)
        self.variables = {
            "AZURE_STORAGE_ACCOUNT_NAME": KEY,
            "AZURE_STORAGE_ACCOUNT_KEY": self.secret,
            "AZURE_STORAGE_ENDPOINT": f"http://{endpoint}/{KEY}",
            "AZURE_ALLOW_HTTP": "true",
        }

    def put(self, key, data):
        with self.files.open_output_stream(f"{self.name}/{key}", compression=None) as file:
            file.write(data)

    def contents(self):
        found = self.files.get_file_info(FileSelector(self.name, recursive=True))
        paths = [file.path for file in found if file.type == FileType.File]
        return {path.partition("/")[2]: self.files.open_input_file(path).read() for path in paths}


class GoogleBucket:
    """The emulator takes uploads only in Google's JSON interface, so a relay puts the XML interface's into that form."""

    def __init__(self, relay):
        self.relay, self.name = relay, f"test{uuid.uuid4().hex}"
        self.url, relay.handle = f"gs://{self.name}", self.translate
        self.ask("POST", "/storage/v1/b", json.dumps({"name": self.name}).encode())
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account |= {"gcs_base_url": f"http://{relay.address}", "disable_oauth": True}
        self.variables = {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account)}

    def ask(self, method, path, body=b""):
        status, _, reply = self.relay.forward(Request(method, path, {}, body))
        assert status == 200, reply
        return reply

    def upload_path(self, key):
        return f"/upload/storage/v1/b/{self.name}/o?uploadType=media&name={quote(key, safe='')}"

    def translate(self, request, forward):
        if request.method != "PUT":
            return forward()
        path = self.upload_path(unquote(request.path.split("/", 2)[2]))
        if generation := request.headers.get("x-goog-if-generation-match"):
            path += f"&ifGenerationMatch={generation}"
        status, _, reply = self.relay.forward(Request("POST", path, {}, request.body))
        return status, {"etag": json.loads(reply).get("etag", "")}, reply

    def put(self, key, data):
        self.ask("POST", self.upload_path(key), data)

    def contents(self):
        objects = f"/storage/v1/b/{self.name}/o"
        keys = [item["name"] for item in json.loads(self.ask("GET", objects)).get("items", [])]
        return {key: self.ask("GET", f"{objects}/{quote(key, safe='')}?alt=media") for key in keys}


@pytest.fixture
def azure():
    return AzureContainer(service("AZURITE"))


@pytest.fixture
def google():
    with Relay(service("FAKE_GCS")) as relay:
        yield GoogleBucket(relay)
