from collections.abc import Mapping
from typing import Any

import boto3
import botocore.config


def s3_client(environment: Mapping[str, str], service: str = "s3", **config: object) -> Any:  # noqa: ANN401
    """boto3, with the endpoint and the credentials of that environment, and with no retries."""
    return boto3.client(
        service,
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        region_name=environment["AWS_REGION"],
        aws_access_key_id=environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environment["AWS_SECRET_ACCESS_KEY"],
        verify=environment.get("AWS_CA_BUNDLE"),
        config=botocore.config.Config(**{"retries": {"total_max_attempts": 1}, "proxies": {}} | config),
    )
