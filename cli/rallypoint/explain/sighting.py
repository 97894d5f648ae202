"""One message of one process."""

import re
from dataclasses import dataclass

from rallypoint.explain.prefixes import Speaker
from rallypoint.explain.signature import Signature, Weight

_NUMBERS = re.compile(r"\d+")
_TIMED_OUT = re.compile(r"(?i)timed? ?out")


@dataclass(slots=True, eq=False)
class Sighting:
    signature: Signature
    file: str
    line_number: int
    order: int
    """Among all sightings, as they were read."""
    text: str
    facts: dict[str, str]
    time: float | None
    speaker: Speaker
    """For a launcher's word of an exit, the process that ended."""
    fatal: bool = False
    """It certainly ended its process. A program may print an error, and go on."""
    place: str = ""
    """In the user's code."""
    count: int = 1

    @property
    def rank(self) -> int | None:
        return self.speaker.rank

    @property
    def weight(self) -> Weight:
        return self.signature.weight

    @property
    def is_of_victim(self) -> bool:
        return self.weight in (Weight.SYMPTOM, Weight.ECHO)

    @property
    def is_timeout(self) -> bool:
        return self.is_of_victim and _TIMED_OUT.search(self.text) is not None

    @property
    def kind(self) -> tuple[str, str]:
        """Equal for sightings that say the same."""
        if self.weight is Weight.CRASH:
            return self.signature.name, _NUMBERS.sub("", self.text[:80])
        if self.weight is Weight.EXIT:
            return self.signature.name, "".join(
                self.facts.get(one, "") for one in ("code", "signal", "words")
            )
        return self.signature.name, _NUMBERS.sub("", self.facts.get("what", ""))

    @property
    def process(self) -> object:
        """Equal for sightings of one process, and None if that cannot be told."""
        source, rank, local_rank, _ = self.speaker
        if rank is not None:
            return rank
        return (source, local_rank) if local_rank is not None or source.startswith("pid=") else None
