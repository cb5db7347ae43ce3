"""Who is in the fleet, and who is alive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WILL_GRACE_S = 3.0
"""A will may only mean a broken connection, so its sender gets this long to come back."""


@dataclass
class Member:
    index: int
    name: str
    instance: str | None = None
    online: bool = False
    leaving: bool = False
    expires_s: float = math.inf
    beacon: int = 0
    """The latest beacon that it is known to have seen."""
    rival: tuple[str, int] | None = None
    """Another instance that wants the name, and the beacon that was current when it first asked."""
    accepted_round: int = 0


class Roster:
    def __init__(self, names: Sequence[str], silence_s: float) -> None:
        self.members = {name: Member(index, name) for index, name in enumerate(names)}
        self.online_count = 0
        self._silence_s = silence_s

    def name_is_free(self, member: Member, instance: str, beacon: int) -> bool | None:
        """Tell a restarted client from a second one with the same name; None while unsure.

        A board that lost power leaves no will, so the holder of the name may be dead unnoticed.
        It is proven alive once it echoes a beacon sent after the rival turned up.
        """
        if instance == member.instance or member.leaving or not member.online:
            return True
        if member.rival is None or member.rival[0] != instance:
            member.rival = instance, beacon
        return False if member.beacon > member.rival[1] else None

    def heard(self, member: Member, now_s: float) -> None:
        self.online_count += not member.online
        member.online, member.leaving = True, False
        member.expires_s = now_s + self._silence_s

    def heard_within(self, member: Member, window_s: float, now_s: float) -> bool:
        return not (member.leaving or member.expires_s - self._silence_s < now_s - window_s)

    def said_goodbye(self, member: Member, now_s: float) -> None:
        member.leaving = True
        member.expires_s = min(member.expires_s, now_s + WILL_GRACE_S)

    def forgive(self, now_s: float) -> None:
        """Start every wait anew, because it was the station that could not listen."""
        for member in self.members.values():
            member.expires_s = now_s + self._silence_s

    def expire(self, now_s: float) -> list[Member]:
        gone = [each for each in self.members.values() if each.online and each.expires_s <= now_s]
        for member in gone:
            member.online = False
        self.online_count -= len(gone)
        return gone

    def missing(self) -> list[Member]:
        return [member for member in self.members.values() if not member.online]
