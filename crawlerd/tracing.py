"""OpenTelemetry spans. Nothing is imported unless the extra `otel` is installed and an OTLP endpoint is set."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@cache
def is_on() -> bool:
    is_wanted = (
        any(map(os.environ.get, _ENDPOINTS)) and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
    )
    return is_wanted and all(map(find_spec, ("opentelemetry", "opentelemetry.sdk", "opentelemetry.exporter")))


@cache
def _provider(pid: int) -> Any:
    """Each process makes its own, since the exporter's thread does not survive a fork."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", "crawlerd")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


@contextmanager
def span(name: str, run_id: str | None, **attributes: str) -> Iterator[str | None]:
    """Yields the span's `traceparent`. A triggered run's id is the id of its trace, so no job has to carry one."""
    if not is_on():
        yield None
        return
    from opentelemetry import trace

    parent = None
    if run_id:
        number = uuid.UUID(run_id).int
        context = trace.SpanContext(number, number % 2**64, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
        parent = trace.set_span_in_context(trace.NonRecordingSpan(context))
    # The span is never made current, because the jobs of a batch take turns on one thread.
    started = _provider(os.getpid()).get_tracer("crawlerd").start_span(name, parent, attributes=attributes)
    own = started.get_span_context()
    try:
        yield f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"
    except BaseException as error:
        started.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        started.end()


def flush() -> None:
    if is_on():
        _provider(os.getpid()).force_flush(2000)
