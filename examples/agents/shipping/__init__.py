"""A Strands agent whose tool uses boto3, and turns its errors into codes itself."""

from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from strands import Agent, tool
from strands.models import BedrockModel


def build_agent() -> Agent:
    dynamodb = boto3.client("dynamodb")

    @tool
    def track_parcel(parcel_id: str) -> dict[str, Any]:
        """Say where a parcel is."""
        try:
            found = dynamodb.get_item(TableName="parcels", Key={"id": {"S": parcel_id}})
        except (BotoCoreError, ClientError):
            return {"error": "tracking_unavailable"}
        return found.get("Item", {"error": "no_such_parcel"})

    return Agent(BedrockModel(model_id="amazon.nova-lite-v1:0"), tools=[track_parcel])
