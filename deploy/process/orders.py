"""What the supervisor and the host process tell each other, through the run's private folder."""

from typing import TypedDict

ORDERS_FILE = "orders.json"
PIDS_FILE = "pids.json"


class Orders(TypedDict):
    folder: str
    station: str
    """Its bundle."""
    groups: list[list[str]]
    """The clients' bundles, a list for each process."""
    fork: bool
