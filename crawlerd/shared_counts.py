"""Keeps the metrics of a node's processes in shared memory, and sums them for /metrics.

This replaces prometheus_client's multiprocess mode, through the same hook, `values.ValueClass`. That mode keeps its
numbers in files. When their folder is deleted, /metrics turns empty and a new process fails with FileNotFoundError.
When the folder is full, a new process dies of SIGBUS. Speed is not the reason: an increment takes 0.4 µs here and
0.8 µs there, and a scrape of five processes 2.7 ms here and 2.3 ms there.
"""

import json
import logging
import mmap
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from prometheus_client import values
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

MAX_SERIES = 4096
_MAX_NAMES_BYTES = 512 * MAX_SERIES


class _Series(NamedTuple):
    kind: str
    family: str
    description: str
    name: str
    labels: tuple[tuple[str, str], ...]


class _SeriesTable:
    """The series of one process: their names as lines of JSON, and their numbers in the same order."""

    def __init__(self) -> None:
        self._names = mmap.mmap(-1, _MAX_NAMES_BYTES)
        self._names_end = memoryview(mmap.mmap(-1, 8)).cast("q")
        # Every series that does not fit writes to one extra number at the end, which is never reported.
        self.numbers = memoryview(mmap.mmap(-1, 8 * (MAX_SERIES + 1))).cast("d")

    def series(self) -> Iterator[_Series]:
        for line in self._names[: self._names_end[0]].splitlines():
            kind, family, description, name, labels = json.loads(line)
            yield _Series(kind, family, description, name, tuple(map(tuple, labels)))

    def append(self, series: _Series) -> bool:
        """Returns False if the name does not fit. The end offset is written last, so a kill leaves no partial line."""
        line = json.dumps(series).encode() + b"\n"
        start = self._names_end[0]
        if start + len(line) > _MAX_NAMES_BYTES:
            return False
        self._names[start : start + len(line)] = line
        self._names_end[0] = start + len(line)
        return True


class _Writer:
    """Gives each series an index in a table. Only one process at a time writes to a table."""

    def __init__(self, table: _SeriesTable) -> None:
        self.table = table
        self.lock = threading.Lock()
        self._indexes = {series: index for index, series in enumerate(table.series())}
        self._has_warned = False

    def index_of(self, series: _Series) -> int:
        with self.lock:
            if series in self._indexes:
                return self._indexes[series]
            index = len(self._indexes)
            if index < MAX_SERIES and self.table.append(series):
                self._indexes[series] = index
                return index
            if not self._has_warned:
                self._has_warned = True
                log.warning("this process has too many series of metrics; new ones are left out")
            return MAX_SERIES


class _Value:
    """The number of one series, with the methods that prometheus_client calls."""

    def __init__(
        self,
        writer: _Writer,
        kind: str,
        family: str,
        name: str,
        label_names: Sequence[str],
        label_values: Sequence[str],
        description: str,
        **_: object,
    ) -> None:
        labels = tuple(zip(label_names, label_values, strict=True))
        self._index = writer.index_of(_Series(kind, family, description, name, labels))
        self._numbers = writer.table.numbers
        self._lock = writer.lock

    def inc(self, amount: float) -> None:
        with self._lock:
            self._numbers[self._index] += amount

    def set(self, value: float, timestamp: float | None = None) -> None:
        with self._lock:
            self._numbers[self._index] = value

    def get(self) -> float:
        return self._numbers[self._index]

    def get_exemplar(self) -> None:
        return None


class SharedCounts(Collector):
    """One table for each process slot, such as `web` or `fetcher-0`. Create this object before forking.

    Counters and histograms are summed over the slots, and a gauge reports its highest value.
    """

    def __init__(self, slots: Iterable[str]) -> None:
        self._tables = {slot: _SeriesTable() for slot in slots}

    def count_as(self, slot: str) -> None:
        """Makes later `Metrics` count in this slot's table. A restarted process continues from the old counts."""
        values.ValueClass = partial(_Value, _Writer(self._tables[slot]))

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        cumulative: dict[object, float] = defaultdict(float)
        for series, numbers in self._numbers().items():
            if series.family not in families:
                families[series.family] = Metric(series.family, series.description, series.kind)
            family, labels = families[series.family], dict(series.labels)
            if series.kind == "gauge":
                family.add_sample(series.name, labels, max(numbers))
            elif series.name == f"{series.family}_bucket":
                # prometheus_client creates buckets in rising order, and counts each observation in only one bucket.
                bound = labels.pop("le")
                histogram = (series.family, *labels.values())
                cumulative[histogram] += sum(numbers)
                family.add_sample(series.name, {**labels, "le": bound}, cumulative[histogram])
                if bound == "+Inf":
                    family.add_sample(f"{series.family}_count", labels, cumulative[histogram])
            else:
                family.add_sample(series.name, labels, sum(numbers))
        return list(families.values())

    def _numbers(self) -> dict[_Series, list[float]]:
        found = defaultdict(list)
        for table in self._tables.values():
            for index, series in enumerate(table.series()):
                found[series].append(table.numbers[index])
        return found
