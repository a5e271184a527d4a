"""pyarrow's S3 file system for a bucket, set up as boto3 is. Left alone, it reads only some of the AWS settings."""

import os
import re
from functools import cache, lru_cache
from typing import Any

from pyarrow import fs

from sidflow.environment import prepare_environment

_AWS_OWN = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?")


@cache
def _session() -> Any:
    prepare_environment()
    import boto3

    return boto3.session.Session()


@cache
def s3_client(region: str | None = None) -> Any:
    """It follows a bucket to its region by itself."""
    return _session().client("s3", region)


@cache
def _region(bucket: str) -> str:
    client = s3_client()
    try:
        answer = client.head_bucket(Bucket=bucket)
    except client.exceptions.ClientError as refusal:  # one who may read only a prefix is told the region too
        answer = refusal.response
    told = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return str(told or client.meta.region_name).replace("aws-global", "us-east-1")


@lru_cache(maxsize=8)
def _file_system(region: str, keys: Any) -> fs.FileSystem:
    from botocore.utils import get_environ_proxies

    client = s3_client(region).meta
    endpoint = client.endpoint_url
    style = (client.config.s3 or {}).get("addressing_style")
    return fs.S3FileSystem(
        access_key=keys.access_key,
        secret_key=keys.secret_key,
        session_token=keys.token,
        region=region,
        endpoint_override=None if _AWS_OWN.fullmatch(endpoint) and style != "path" else endpoint,
        force_virtual_addressing=style == "virtual" or endpoint.startswith("https://s3-fips."),
        tls_ca_file_path=_ca_bundle(),
        proxy_options=_with_scheme(get_environ_proxies(endpoint).get(endpoint.partition(":")[0])),
    )


def _ca_bundle() -> str | None:
    from botocore.session import get_session

    return get_session().get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")


def _with_scheme(proxy: str | None) -> str | None:
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def file_system(bucket: str) -> fs.FileSystem:
    """A new one whenever boto3 has renewed its keys, which it does a quarter of an hour before they lapse."""
    return _file_system(_region(bucket), _session().get_credentials().get_frozen_credentials())


def forget_settings() -> None:
    """For a process whose AWS settings have changed."""
    for remembered in _session, s3_client, _region, _file_system:
        remembered.cache_clear()
