"""What every part of status is made of."""

from typing import Annotated, Self

from pydantic import AfterValidator

from rollout_api.model import Stored

MAX_MESSAGE_LENGTH = 2000


class State(Stored):
    def but(self, **changes: object) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)


class Fault(Stored):
    reason: str
    """The cause, in one CamelCase word."""
    # A fault may quote a server, at any length.
    message: Annotated[str, AfterValidator(lambda text: text[:MAX_MESSAGE_LENGTH])]
    """What happened, and what to do."""
