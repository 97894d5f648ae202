"""Fits our containers' default resources to what a namespace's ResourceQuotas and LimitRanges demand."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from rallypoint_operator.names import Json

_MIB = 2**20
_NONE = Decimal(0)
# For a container that has no limit of a kind and must have one: the least that lets it work.
_LEAST_LIMITS = {"cpu": Decimal("0.5"), "memory": Decimal(256 * _MIB), "ephemeral-storage": Decimal(2**30)}


@dataclass(frozen=True)
class NamespaceLimits:
    quotas: Sequence[Json] = ()
    """The `spec` of each ResourceQuota."""
    ranges: Sequence[Json] = ()
    """The entries of every LimitRange."""

    @classmethod
    def of(cls, quotas: list[Json], limit_ranges: list[Json]) -> "NamespaceLimits":
        entries = [entry for one in limit_ranges for entry in one["spec"].get("limits") or ()]
        return cls([one["spec"] for one in quotas], entries)

    def fit(self, resources: Json, pod_spec: Json, alone: bool) -> Json:
        """`resources`, changed only where admission would refuse or override them.

        They are for a container of `pod_spec`. If it is `alone` there, the pod's bounds are its own.
        """
        if not resources:
            return resources  # it shares a budget that is set for the whole pod
        fitted = {side: dict(resources.get(side, {})) for side in ("requests", "limits")}
        counted = {name for quota in self.quotas if covers(quota, pod_spec) for name in quota.get("hard", ())}
        for name, least_limit in _LEAST_LIMITS.items():
            # A quota insists on CPU and memory. Anything else it counts only where it is given.
            insisted = name != "ephemeral-storage" and f"limits.{name}" in counted
            request, limit = (_number(side[name]) if name in side else None for side in fitted.values())
            after = self._bounds(name, alone).fit(request, limit, insisted, least_limit)
            for side, old, new in zip(fitted.values(), (request, limit), after, strict=True):
                if new is not None and new != old:
                    side[name] = _quantity(name, new)
        for device in self._devices_by_default():
            fitted["requests"][device] = fitted["limits"][device] = "0"
        return resources | {side: amounts for side, amounts in fitted.items() if amounts}

    def _values(self, field: str, name: str, *types: str) -> list[Decimal]:
        entries = [entry.get(field, {}) for entry in self.ranges if entry["type"] in types]
        return [_number(entry[name]) for entry in entries if name in entry]

    def _bounds(self, name: str, alone: bool) -> "_Bounds":
        types = ("Container", "Pod") if alone else ("Container",)
        return _Bounds(
            least=max(self._values("min", name, *types), default=None),
            most=min(self._values("max", name, *types), default=None),
            ratio=min(self._values("maxLimitRequestRatio", name, "Container", "Pod"), default=None),
            default=max(self._values("default", name, "Container"), default=None),
        )

    def _devices_by_default(self) -> Iterator[str]:
        """A LimitRange's maximum is also its default, so a cap on GPUs would hand them to our containers."""
        for name in {name for entry in self.ranges for name in entry.get("default", ())}:
            if "/" in name and not any(self._values("min", name, "Container")):
                yield name


@dataclass(frozen=True)
class _Bounds:
    """Of one resource of one container."""

    least: Decimal | None
    most: Decimal | None
    ratio: Decimal | None
    default: Decimal | None

    def fit(
        self, request: Decimal | None, limit: Decimal | None, insisted: bool, least_limit: Decimal
    ) -> tuple[Decimal | None, Decimal | None]:
        if request is None and self.default is not None:
            return None, limit  # the namespace's own defaults apply, and they agree with its bounds
        request = self._within(request or self.least)
        if limit is None and self.default is not None:
            limit = max(self.default, request or _NONE)
        elif limit is None and (insisted or self.most or self.ratio):
            limit = max(least_limit, 2 * (request or _NONE))
        limit = self._within(limit)
        if limit and self.ratio:
            # Slightly more, since the API server divides in floating point.
            request = max(request or _NONE, min(limit, limit / self.ratio * Decimal("1.001")))
        return request, limit

    def _within(self, amount: Decimal | None) -> Decimal | None:
        if amount is None:
            return None
        amount = max(amount, self.least or _NONE)
        return min(amount, self.most or amount)


def covers(quota: Json, pod_spec: Json) -> bool:
    """False only if the quota's scopes surely leave such a pod out."""
    terms = [
        *({"scopeName": scope, "operator": "Exists"} for scope in quota.get("scopes", ())),
        *quota.get("scopeSelector", {}).get("matchExpressions", ()),
    ]
    has_deadline, priority = "activeDeadlineSeconds" in pod_spec, pod_spec.get("priorityClassName")
    for term in terms:
        if term["scopeName"] == ("NotTerminating" if has_deadline else "Terminating"):
            return False
        listed = priority in term.get("values", ())
        if (
            priority
            and term["scopeName"] == "PriorityClass"
            and term["operator"] == ("NotIn" if listed else "In")
        ):
            return False
    return True


def _number(quantity: str | int) -> Decimal:
    from kubernetes.utils.quantity import parse_quantity  # keeps `rallypoint render` quick

    return Decimal(parse_quantity(quantity))


def _quantity(name: str, amount: Decimal) -> str:
    if name == "cpu":
        return f"{math.ceil(amount * 1000)}m"
    return f"{amount // _MIB:f}Mi" if amount % _MIB == 0 else str(math.ceil(amount))
