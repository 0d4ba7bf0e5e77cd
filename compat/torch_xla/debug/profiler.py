"""Named ranges and captures, by means of `torch.profiler`. A capture is a Chrome trace."""

import contextlib
import functools
import os
import socket
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_xla import _engine, _steps, runtime

Folder = str | os.PathLike[str]

_CLIENT_TIMEOUT_SECONDS = 2  # a slow client blocks the training loop


class Trace(torch.profiler.record_function):
    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__(name, ", ".join(f"{key}={value}" for key, value in kwargs.items()) or None)


class StepTrace(Trace):
    """A range that ends the step."""

    def __exit__(self, *error: Any) -> None:
        try:
            _steps.sync()
        finally:
            super().__exit__(*error)


def trace_me(scope: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with Trace(scope):
                return function(*args, **kwargs)

        return traced

    return decorate


def _begin() -> torch.profiler.profile:
    _engine.start()
    profile = torch.profiler.profile()
    profile.start()
    return profile


def _end(profile: torch.profiler.profile) -> bytes:
    profile.stop()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        return Path(folder, "trace.json").read_bytes()


def _keep(capture: bytes, folder: Folder) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"rank{runtime.global_ordinal()}.{time.time_ns()}.pt.trace.json").write_bytes(
        capture
    )


_captures: list[tuple[torch.profiler.profile, Folder]] = []


def start_trace(log_dir: Folder) -> None:
    if _captures:
        raise RuntimeError("a trace has been started already; call stop_trace() first")
    _captures.append((_begin(), log_dir))


def stop_trace() -> None:
    if not _captures:
        raise RuntimeError("no trace has been started; call start_trace() first")
    profile, folder = _captures.pop()
    _keep(_end(profile), folder)


class _Service:
    """Serves captures from the training loop between steps, as PyTorch profiles per thread.

    A client sends a line with a number of milliseconds, and gets a capture of as many whole steps.
    """

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", port))
        self.listener.setblocking(False)
        self.thread = threading.current_thread()
        self.serving: tuple[socket.socket, torch.profiler.profile, float] | None = None

    def __call__(self) -> None:
        if threading.current_thread() is not self.thread:
            return
        if self.serving is not None:
            if time.monotonic() >= self.serving[2]:
                self.answer()
        elif not torch._C._autograd._profiler_enabled():
            self.accept()

    def accept(self) -> None:
        try:
            client, _ = self.listener.accept()
        except BlockingIOError:
            return
        try:
            client.settimeout(_CLIENT_TIMEOUT_SECONDS)
            seconds = int(client.recv(32)) / 1000
        except (OSError, ValueError):  # not a valid request
            client.close()
        else:
            self.serving = client, _begin(), time.monotonic() + seconds

    def answer(self) -> None:
        if self.serving is not None:
            (client, profile, _), self.serving = self.serving, None
            capture = _end(profile)
            with client, contextlib.suppress(OSError):  # a client that left must not stop training
                client.sendall(capture)

    def close(self) -> None:
        _steps.observers.remove(self)
        self.listener.close()
        if threading.current_thread() is self.thread:
            self.answer()


class Server:
    """Serves `trace` requests from this machine until it is garbage-collected."""

    def __init__(self, port: int) -> None:
        service = _Service(port)
        self.port: int = service.listener.getsockname()[1]
        _steps.observers.append(service)
        weakref.finalize(self, service.close)


def start_server(port: int, only_on_master: bool = True) -> Server | None:
    return None if only_on_master and runtime.local_ordinal() != 0 else Server(port)


def trace(
    service_addr: str,
    logdir: Folder,
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> None:
    """Captures steps of the program that serves at `host:port`. Tracer levels are ignored."""
    host, _, port = service_addr.rpartition(":")
    time.sleep(delay_ms / 1000)
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            server = socket.create_connection((host, int(port)), timeout_s + duration_ms / 1000)
            break
        except ConnectionRefusedError:
            if time.monotonic() + interval_s > deadline:
                raise TimeoutError(f"no profiler server answers at {service_addr}") from None
            time.sleep(interval_s)
    with server, server.makefile("rb") as answer:
        server.sendall(b"%d\n" % duration_ms)
        capture = answer.read()
    if not capture:
        raise ConnectionError(f"the program at {service_addr} ended before it finished a step")
    _keep(capture, logdir)


def trace_detached(*args: Any, **kwargs: Any) -> None:
    threading.Thread(target=trace, args=args, kwargs=kwargs, daemon=True).start()
