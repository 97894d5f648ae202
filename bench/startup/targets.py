"""The figures that the project is held to, in the order of the table."""

from typing import NamedTuple


class Target(NamedTuple):
    work: str
    floor: float | None
    goal: float | None = None
    at_most: bool = False  # else the figure is stock's cost over ours, and more is better
    unit: str = "x"

    def reaches(self, figure, bar):
        return figure <= bar if self.at_most else figure >= bar

    def verdict(self, figure):
        if self.floor is None:
            return (
                "" if self.goal is None else "goal met" if self.reaches(figure, self.goal) else "below goal"
            )
        if not self.reaches(figure, self.floor):
            return "MISSED"
        return "goal met" if self.goal is not None and self.reaches(figure, self.goal) else "met"


TARGETS = {
    "init": Target("Init through the hook's join, with link set-up", 5),
    "init again": Target("The same, once linked", None),
    "barrier": Target("One store barrier", 20),
    "queued init": Target("Init with link set-up, requests queued", None),
    "queued barrier": Target("One store barrier, requests queued", None),
    "descriptors": Target("Descriptors in the busiest shard pod", 40),
    "projected init": Target("Projection: init with link set-up", None, 50),
    "projected barrier": Target("Projection: one store barrier", None, 50),
    "doubled init": Target("Busiest process when pods and shards double: init", 1.3, 1, at_most=True),
    "doubled barrier": Target("Busiest process when pods and shards double: barrier", 1.3, 1, at_most=True),
    "stampede": Target("Stampede", 8, 50),
    "barriers": Target("20 barriers", 4, 50),
    "gloo": Target("Gloo's default init", 15, 50),
    "gloo multi-get": Target("Gloo's multi-get init", 20, 50),
    "get": Target("Time of one get", 2.5, 1.5, at_most=True),
    "add": Target("Time of one add", 4, 1.5, at_most=True),
    "cluster": Target("Time from apply to init, against a plain Indexed Job", 1.25, 1, at_most=True),
    "sidecar memory": Target("A sidecar's memory", 64, at_most=True, unit=" MiB"),
    "shard memory": Target("A shard pod's memory, of its default limit", 100, at_most=True, unit="%"),
}
