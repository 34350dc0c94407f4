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
    """A row of totals: the accepted tokens at each position of a draft."""

    values: list[int]


def parse_all(all_series: list[Message]) -> list[Metric]:
    """Reads the broker's series. Those that differ only in a draft's position make one Vector."""
    metrics: list[Metric] = []
    vectors: dict[str, Vector] = {}
    for series in all_series:
        metric = parse(series)
        if not isinstance(metric, Counter) or "position" not in metric.labels:
            metrics.append(metric)
            continue
        position = int(metric.labels.pop("position"))
        key = repr((metric.name, sorted(metric.labels.items())))
        if key not in vectors:
            vectors[key] = Vector(metric.name, metric.labels, [])
            metrics.append(vectors[key])
        values = vectors[key].values
        values += [0] * (position + 1 - len(values))
        values[position] = metric.value
    return metrics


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
