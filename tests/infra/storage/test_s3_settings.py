"""Whatever reaches a bucket for boto3 must do so for pyarrow. This server is stricter than SeaweedFS."""

import io
import os
import re
import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.storage import s3, store

TABLE = pa.table({"item_id": ["a", "b"]})
REGIONS = {"near": "eu-west-1", "far": "ap-south-1"}
ROLE = """<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{}</AccessKeyId>
<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{:%Y-%m-%dT%H:%M:%SZ}</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


class Buckets(BaseHTTPRequestHandler):
    """Every key holds the same Parquet file. It also plays STS, and a proxy in front of itself."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, ROLE.format(self.server.key, datetime.now(UTC) + timedelta(minutes=5)).encode())

    def do_GET(self):
        key, region = re.search(r"Credential=([^/]+)/\d+/([^/]+)", self.headers["Authorization"]).groups()
        own = REGIONS[urlsplit(self.path).path.split("/")[1]]
        if region != own:
            return self.answer(301, x_amz_bucket_region=own) if self.server.tells_region else self.answer(400)
        if key != self.server.key:
            return self.answer(403)
        pq.write_table(TABLE, file := io.BytesIO())
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            part, whole = file.getvalue()[int(span[1]) : int(span[2]) + 1], len(file.getvalue())
            return self.answer(206, part, Content_Range=f"bytes {span[1]}-{span[2]}/{whole}")
        return self.answer(200, file.getvalue(), **{"x_amz_bucket_region": own} if self.server.tells_region else {})

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Call it with the AWS settings, in which `{port}` is its own."""
    environment = {name: value for name, value in os.environ.items() if not re.match("(?i)aws_|.*_proxy", name)}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1"}
    environment |= {"AWS_CONFIG_FILE": f"{tmp_path}/config", "AWS_SHARED_CREDENTIALS_FILE": f"{tmp_path}/none"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Buckets) as listener:
        listener.key, listener.tells_region = "key", True

        def start(config="[default]\naws_access_key_id=key\naws_secret_access_key=s", **settings):
            (tmp_path / "config").write_text(config)
            settings = {"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"} | settings
            for name in set(os.environ) - set(environment):
                monkeypatch.delenv(name)
            monkeypatch.setenv("AWS_DEFAULT_REGION", "")  # so that whatever sets it is undone
            monkeypatch.delenv("AWS_DEFAULT_REGION")
            for name, value in (environment | settings).items():
                monkeypatch.setenv(name, value.replace("{port}", str(listener.server_port)))
            s3.forget_settings()
            threading.Thread(target=listener.serve_forever, daemon=True).start()

        listener.start = start
        yield listener
        listener.shutdown()
    s3.forget_settings()


def reads(bucket):
    location = f"s3://{bucket}/table.parquet"
    return store.read_file(location) == pq.read_table(io.BytesIO(store.read_bytes(location))) == TABLE


def test_each_bucket_is_read_in_its_own_region(server):
    server.start(AWS_DEFAULT_REGION="us-east-1")
    assert reads("near") and reads("far")


def test_aws_region_counts_where_the_server_does_not_tell(server):
    server.tells_region = False
    server.start(AWS_REGION="eu-west-1")
    assert reads("near")


def test_a_private_certificate_authority_is_trusted(server, tmp_path):
    files = f"-keyout {tmp_path}/key -out {tmp_path}/certificate"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 {files}"
    subprocess.run(request.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.start(AWS_ENDPOINT_URL="https://127.0.0.1:{port}", AWS_CA_BUNDLE=f"{tmp_path}/certificate")
    assert reads("near")


def test_a_profile_assumes_its_role_and_the_keys_are_renewed(server):
    base = "[profile base]\naws_access_key_id=base\naws_secret_access_key=s\n"
    role = "[profile reader]\nrole_arn=arn:aws:iam::123456789012:role/reader\nsource_profile=base\nregion=eu-west-1"
    server.start(base + role, AWS_PROFILE="reader")
    assert reads("near")
    server.key = "the-next"
    assert reads("near")


def test_a_store_is_reached_through_the_proxy(server):
    """The name is never looked up: both libraries hand it to the proxy."""
    server.start(AWS_ENDPOINT_URL="http://store.invalid", AWS_DEFAULT_REGION="eu-west-1", http_proxy="127.0.0.1:{port}")
    assert reads("near")


@pytest.mark.parametrize(
    ("endpoint", "is_passed_on"),
    [("https://bucket.vpce-0a1b.s3.eu-west-1.vpce.amazonaws.com", True), ("https://s3.eu-west-1.amazonaws.com", False)],
)
def test_a_vpc_endpoint_is_not_taken_for_the_public_one(server, monkeypatch, endpoint, is_passed_on):
    """It sends nothing."""
    server.start(AWS_ENDPOINT_URL=endpoint)
    monkeypatch.setitem(vars(s3), "_region", cache(REGIONS.get))
    monkeypatch.setattr(s3.fs, "S3FileSystem", dict)
    assert s3.file_system("near")["endpoint_override"] == (endpoint if is_passed_on else None)
