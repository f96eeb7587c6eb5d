"""Keeps the counts of a node's processes in memory that they share, and sums them for /metrics.

prometheus_client's own way needs a folder, which can fill up or be cleaned away under a running node. This takes
its place through the same hook, `values.ValueClass`.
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
    about: str
    name: str
    labels: tuple[tuple[str, str], ...]


class _Sheet:
    """The series of one process: their names as lines of JSON, and their numbers in the same order."""

    def __init__(self) -> None:
        self._names = mmap.mmap(-1, _MAX_NAMES_BYTES)
        self._names_end = memoryview(mmap.mmap(-1, 8)).cast("q")
        # The extra number takes the counts of every series that finds no room, and is never read.
        self.numbers = memoryview(mmap.mmap(-1, 8 * (MAX_SERIES + 1))).cast("d")

    def series(self) -> Iterator[_Series]:
        for line in self._names[: self._names_end[0]].splitlines():
            kind, family, about, name, labels = json.loads(line)
            yield _Series(kind, family, about, name, tuple(map(tuple, labels)))

    def append(self, series: _Series) -> bool:
        """Returns False if the name finds no room. The end moves last, so a kill leaves no half of a line."""
        line = json.dumps(series).encode() + b"\n"
        start = self._names_end[0]
        if start + len(line) > _MAX_NAMES_BYTES:
            return False
        self._names[start : start + len(line)] = line
        self._names_end[0] = start + len(line)
        return True


class _Writer:
    """The one process that writes to a sheet."""

    def __init__(self, sheet: _Sheet) -> None:
        self.sheet = sheet
        self.lock = threading.Lock()
        self._places = {series: place for place, series in enumerate(sheet.series())}
        self._has_warned = False

    def place_of(self, series: _Series) -> int:
        with self.lock:
            if series in self._places:
                return self._places[series]
            place = len(self._places)
            if place < MAX_SERIES and self.sheet.append(series):
                self._places[series] = place
                return place
            if not self._has_warned:
                self._has_warned = True
                log.warning("this process has too many series of metrics; new ones are left out")
            return MAX_SERIES


class _Value:
    """What prometheus_client asks of the number behind a series."""

    def __init__(
        self,
        writer: _Writer,
        kind: str,
        family: str,
        name: str,
        label_names: Sequence[str],
        label_values: Sequence[str],
        about: str,
        **_: object,
    ) -> None:
        labels = tuple(zip(label_names, label_values, strict=True))
        self._place = writer.place_of(_Series(kind, family, about, name, labels))
        self._numbers = writer.sheet.numbers
        self._lock = writer.lock

    def inc(self, amount: float) -> None:
        with self._lock:
            self._numbers[self._place] += amount

    def set(self, value: float, timestamp: float | None = None) -> None:
        with self._lock:
            self._numbers[self._place] = value

    def get(self) -> float:
        return self._numbers[self._place]

    def get_exemplar(self) -> None:
        return None


class SharedCounts(Collector):
    """Make it before forking. Counters and histograms are summed, and a gauge is the highest of its values."""

    def __init__(self, slots: Iterable[str]) -> None:
        self._sheets = {slot: _Sheet() for slot in slots}

    def count_as(self, slot: str) -> None:
        """Call it before making `Metrics`. A replacement carries on from the counts of the slot's last process."""
        values.ValueClass = partial(_Value, _Writer(self._sheets[slot]))

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        below: dict[object, float] = defaultdict(float)
        for series, numbers in self._numbers().items():
            if series.family not in families:
                families[series.family] = Metric(series.family, series.about, series.kind)
            family, labels = families[series.family], dict(series.labels)
            if series.kind == "gauge":
                family.add_sample(series.name, labels, max(numbers))
            elif series.name == f"{series.family}_bucket":
                # A histogram makes its buckets in rising order, and counts each observation in only one.
                bound = labels.pop("le")
                histogram = (series.family, *labels.values())
                below[histogram] += sum(numbers)
                family.add_sample(series.name, {**labels, "le": bound}, below[histogram])
                if bound == "+Inf":
                    family.add_sample(f"{series.family}_count", labels, below[histogram])
            else:
                family.add_sample(series.name, labels, sum(numbers))
        return list(families.values())

    def _numbers(self) -> dict[_Series, list[float]]:
        found = defaultdict(list)
        for sheet in self._sheets.values():
            for place, series in enumerate(sheet.series()):
                found[series].append(sheet.numbers[place])
        return found
