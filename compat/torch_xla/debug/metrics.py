"""Tarry's counters, under PyTorch/XLA's names and in the layout of its report.

Tarry keeps totals, so a sample here is the mean of what happened between two syncs.
Reading waits for the work that has been launched, and launches none.
"""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch_xla import _engine, _steps
from torch_xla._engine import tarry

# For each metric, what Tarry calls its count and its total.
_SOURCES = {
    "CompileTime": ("programs_compiled", "compile_seconds"),
    "ExecuteTime": ("programs_launched", "run_seconds"),
    "InboundData": ("host_reads", "bytes_read"),
    "OutboundData": ("uploads", "bytes_uploaded"),
    "TransferFromDeviceTime": ("host_reads", "read_seconds"),
    "TransferToDeviceTime": ("uploads", "upload_seconds"),
}
_SAMPLES = 1024
_PERCENTILES = (1, 5, 10, 20, 50, 80, 90, 95, 99)


class _Sample(NamedTuple):
    moment: float
    value: float
    count_so_far: int
    total_so_far: float


@dataclass
class _Metric:
    count: int = 0
    total: float = 0
    samples: deque[_Sample] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    unsampled: float = 0  # a program's run time is reported after its launch is counted

    def add(self, moment: float, count: int, value: float) -> None:
        self.count += count
        self.total += value
        self.unsampled += value
        if count:
            self.samples.append(_Sample(moment, self.unsampled / count, self.count, self.total))
            self.unsampled = 0


_metrics: defaultdict[str, _Metric] = defaultdict(_Metric)
_counters: Counter[str] = Counter()
_seen: Counter[str] = Counter()
# A sync only stores the time and a snapshot of the counters. They are processed on the next read.
_snapshots: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_SAMPLES)
_lock = threading.Lock()


def _take_snapshot() -> None:
    if _engine.has_device():
        _snapshots.append((time.time(), tarry.stats()))


_steps.observers.append(_take_snapshot)


def _growth(stats: dict[str, Any]) -> Counter[str]:
    """How much Tarry's counters have grown since the previous snapshot."""
    global _seen
    now = Counter({**stats.pop("aten_calls"), **stats})
    totals = "syncs", "ops_recorded", *(name for pair in _SOURCES.values() for name in pair)
    was_reset = any(now[name] < _seen[name] for name in totals)
    growth, _seen = now if was_reset else now - _seen, now
    return growth


def _accumulate(moment: float, growth: Counter[str]) -> None:
    for name, (count, total) in _SOURCES.items():
        value = growth[total] * (1e9 if name.endswith("Time") else 1)
        _metrics[name].add(moment, growth[count], value)
    _counters["MarkStep"] += growth["syncs"]
    _counters["UncachedCompile"] += growth["programs_compiled"]
    _counters["CachedCompile"] += growth["programs_launched"] - growth["programs_compiled"]
    if tarry.config.cache_dir:
        _counters["PersistentCacheHit"] += growth["kernels_loaded"]
        _counters["PersistentCacheMiss"] += growth["kernels_compiled"]
    _counters.update({name: count for name, count in growth.items() if "::" in name})


def _update() -> None:
    if _engine.has_device():
        tarry.wait()
        _take_snapshot()
        with _lock:
            while _snapshots:
                moment, stats = _snapshots.popleft()
                _accumulate(moment, _growth(stats))


def counter_names() -> list[str]:
    _update()
    return sorted(name for name, count in _counters.items() if count > 0)


def counter_value(name: str) -> int | None:
    return _counters[name] if name in counter_names() else None


def metric_names() -> list[str]:
    _update()
    return sorted(name for name, metric in _metrics.items() if metric.count > 0)


def metric_data(name: str) -> tuple[int, float, tuple[tuple[float, float], ...]] | None:
    """The count, the total, and samples of (time, value). Durations are in nanoseconds."""
    if name not in metric_names():
        return None
    metric = _metrics[name]
    return metric.count, metric.total, tuple(sample[:2] for sample in metric.samples)


def executed_fallback_ops() -> list[str]:
    """The ops that fell back to PyTorch's CPU kernels."""
    return [name for name in counter_names() if "::" in name]


def clear_counters() -> None:
    _update()
    _counters.clear()


def clear_metrics() -> None:
    _update()
    _metrics.clear()


def clear_all() -> None:
    clear_counters()
    clear_metrics()


def _duration(nanoseconds: float) -> str:
    text, rest = "", round(nanoseconds)
    units = ("d", 86400, 2), ("h", 3600, 2), ("m", 60, 2), ("s", 1, 2), ("ms", 0.001, 3)
    for unit, seconds, digits in units:
        count, rest = divmod(rest, round(seconds * 1e9))
        if count or text:
            text += f"{count:0{digits}}{unit}"
    return f"{text}{rest / 1000:07.3f}us"


def _size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:.2f}{unit}"
        count /= 1024
    return f"{count:.2f}TB"


def _metric_lines(name: str) -> Iterable[str]:
    metric, show = _metrics[name], _duration if name.endswith("Time") else _size
    yield f"Metric: {name}"
    yield f"  TotalSamples: {metric.count}"
    yield f"  Accumulator: {show(metric.total)}"
    first, last = metric.samples[0], metric.samples[-1]
    if (seconds := last.moment - first.moment) > 0:
        yield f"  ValueRate: {show((last.total_so_far - first.total_so_far) / seconds)} / second"
        yield f"  Rate: {(last.count_so_far - first.count_so_far) / seconds:g} / second"
    ranked = sorted(sample.value for sample in metric.samples)
    points = (f"{share}%={show(ranked[share * len(ranked) // 100])}" for share in _PERCENTILES)
    yield f"  Percentiles: {'; '.join(points)}"


def _report(counters: Iterable[str], metrics: Iterable[str]) -> str:
    lines = [line for name in metrics for line in _metric_lines(name)]
    lines += [f"Counter: {name}\n  Value: {_counters[name]}" for name in counters]
    return "".join(f"{line}\n" for line in lines)


def metrics_report() -> str:
    return _report(counter_names(), metric_names())


def _short_report(counters: Iterable[str], metrics: Iterable[str]) -> str:
    counted, measured = counter_names(), metric_names()
    chosen = dict.fromkeys([*counters, *executed_fallback_ops()])
    return _report((c for c in chosen if c in counted), (m for m in metrics if m in measured))


def short_metrics_report(
    counter_names: Iterable[str] | None = None, metric_names: Iterable[str] | None = None
) -> str:
    """The chosen entries, and every op that fell back."""
    times = "CompileTime", "ExecuteTime", "TransferToDeviceTime", "TransferFromDeviceTime"
    return _short_report(counter_names or ("CachedCompile", "MarkStep"), metric_names or times)
