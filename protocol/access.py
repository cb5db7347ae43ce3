"""What one participant needs to reach the broker."""

from pydantic import BaseModel, ConfigDict, Field


class Access(BaseModel):
    """It holds secrets, so it is written only to private files and never logged."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    host: str
    port: int
    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    tls: bool = False
    ca_pem: str | None = Field(default=None, repr=False)
    """The authority to trust, or None for the system's."""
    server_name: str | None = None
    """The name to expect in the broker's certificate, if it is not `host`."""
    certificate_pem: str | None = Field(default=None, repr=False)
    key_pem: str | None = Field(default=None, repr=False)
