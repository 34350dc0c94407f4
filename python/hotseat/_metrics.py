"""The types of vLLM's `get_metrics`."""

from __future__ import annotations

import dataclasses

from ._child import Message


@dataclasses.dataclass
class Metric:
    """One series of a replica's metrics. The label "engine" numbers the replicas."""

    name: str
    labels: dict[str, str]


@dataclasses.dataclass
class Counter(Metric):
    """A total. Its name lacks the `_total` that it has in Prometheus."""

    value: int


@dataclasses.dataclass
class Gauge(Metric):
    """A present value."""

    value: float


@dataclasses.dataclass
class Histogram(Metric):
    """`buckets` counts the observations up to each bound, such as "0.5", "1.0" and "+Inf"."""

    count: int
    sum: float
    buckets: dict[str, int]


@dataclasses.dataclass
class Vector(Metric):
    """A row of totals. Scripts test for it, but only vLLM's speculative decoding has one."""

    values: list[int]


def parse(series: Message) -> Metric:
    """Reads one series in the broker's form."""
    name, labels, value = series["name"], series["labels"], series["value"]
    if series["type"] == "COUNTER":
        return Counter(name.removesuffix("_total"), labels, int(value))
    if series["type"] == "GAUGE":
        return Gauge(name, labels, float(value))
    buckets = {str(float(bucket["bound"])): bucket["count"] for bucket in series["buckets"]}
    count = series["count"]
    return Histogram(name, labels, count, float(value), buckets | {"+Inf": count})
