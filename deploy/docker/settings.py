"""The `[docker]` section."""

from pydantic import Field

from mfl_base.settings import Section


class DockerSettings(Section):
    image: str | None = Field(
        None, description="Run this image of mflctl instead of building one from this installation."
    )
    broker_image: str = Field("eclipse-mosquitto:2", description="The broker's image.")
