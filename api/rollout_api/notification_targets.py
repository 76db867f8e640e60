"""Where notifications go. Only the operator's configuration can name a target, never a rollout."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, HttpUrl, ValidationError, model_validator

from rollout_api.model import DnsLabel, Model

MAX_URL_LENGTH = 2000

Transition = Literal[
    "CheckStarted",
    "CheckPassed",
    "ShadowStarted",
    "ShadowPassed",
    "CanaryStarted",
    "Promoted",
    "RolledBack",
    "Held",
    "Degraded",
    "Released",
    "Regressed",
    "Recovered",
]


# Neither error quotes the URL, which is usually the credential.
def check_apprise_url(url: str) -> str:
    if len(url) > MAX_URL_LENGTH or not re.fullmatch(r"[A-Za-z0-9]+://\S*", url):
        raise ValueError(
            f"must be one Apprise URL, such as slack://TOKEN/#channel, with no spaces and at most "
            f"{MAX_URL_LENGTH} characters"
        )
    return url


def check_webhook_url(url: str) -> str:
    problem = f"must be one http or https URL of at most {MAX_URL_LENGTH} characters"
    if len(url) > MAX_URL_LENGTH or not re.fullmatch(r"https?://\S+", url):
        raise ValueError(problem)
    try:
        HttpUrl(url)
    except ValidationError:
        raise ValueError(problem) from None
    return url


class NotificationTarget(Model):
    namespaces: Annotated[tuple[DnsLabel | Literal["*"], ...], Field(min_length=1)]
    """The namespaces whose rollouts it is told of. `*` is all."""
    transitions: Annotated[tuple[Transition, ...], Field(min_length=1)] = get_args(Transition)
    """What it is told of."""
    apprise_url: Annotated[str, AfterValidator(check_apprise_url)] | None = Field(None, repr=False)
    apprise_url_file: Path | None = None
    """Holds the URL. It is read for each notification, so it can be rotated."""
    webhook_url: Annotated[str, AfterValidator(check_webhook_url)] | None = Field(None, repr=False)
    webhook_url_file: Path | None = None

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        urls = (self.apprise_url, self.apprise_url_file, self.webhook_url, self.webhook_url_file)
        if sum(url is not None for url in urls) != 1:
            raise ValueError(
                "give exactly one of appriseUrl, appriseUrlFile, webhookUrl and webhookUrlFile"
            )
        return self

    @property
    def is_webhook(self) -> bool:
        return self.webhook_url is not None or self.webhook_url_file is not None

    def wants(self, namespace: str, transition: Transition) -> bool:
        return transition in self.transitions and bool({"*", namespace} & set(self.namespaces))

    def describe(self) -> str:
        """For the log, so with no URL."""
        kind = "webhook" if self.is_webhook else "Apprise"
        return f"{kind}, for namespaces {', '.join(self.namespaces)}"
