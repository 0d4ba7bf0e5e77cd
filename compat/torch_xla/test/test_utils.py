"""Progress lines, TensorBoard summaries, and tests in processes of their own."""

import functools
import multiprocessing
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from torch_xla import runtime
from torch_xla.debug import metrics


def mp_test(func: Callable[..., object]) -> Callable[..., None]:
    """Makes a test run in a fork, and fail if that does."""

    @functools.wraps(func)
    def in_fork(*args: Any, **kwargs: Any) -> None:
        child = multiprocessing.get_context("fork").Process(target=func, args=args, kwargs=kwargs)
        child.start()
        child.join()
        if child.exitcode != 0:
            raise AssertionError(f"the test's process exited with the code {child.exitcode}")

    return in_fork


def now(format: str = "%H:%M:%S") -> str:
    return time.strftime(format)


def _print(kind: str, device: torch.device | str, **fields: object) -> None:
    shown = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    print(f"| {kind} Device={device}/{runtime.global_ordinal()} {shown} Time={now()}", flush=True)


def print_training_update(
    device: torch.device | str,
    step: int,
    loss: float,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: Any = None,
) -> None:
    rates = {"Rate": f"{rate:.2f}", "GlobalRate": f"{global_rate:.2f}"}
    _print("Training", device, Epoch=epoch, Step=step, Loss=f"{float(loss):.5f}", **rates)
    summary = {"examples/sec": rate, "average_examples/sec": global_rate}
    write_to_summary(summary_writer, dict_to_write=summary)


def print_test_update(
    device: torch.device | str,
    accuracy: float | None,
    epoch: int | None = None,
    step: int | None = None,
) -> None:
    shown = None if accuracy is None else f"{float(accuracy):.2f}"
    _print("Test", device, Step=step, Epoch=epoch, Accuracy=shown)


def get_summary_writer(logdir: str | None) -> Any:
    """Returns None without a folder, which turns summaries off in the other helpers."""
    if not logdir:
        return None
    from torch.utils.tensorboard import SummaryWriter  # it needs the tensorboard package

    return SummaryWriter(logdir)


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, Any] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    if summary_writer is None:
        return
    values = dict(dict_to_write or {})
    if write_xla_metrics:
        values |= {
            f"{name}__Value": metrics.counter_value(name) for name in metrics.counter_names()
        }
        fallbacks = metrics.executed_fallback_ops()
        values["aten_ops_sum"] = sum(metrics.counter_value(name) or 0 for name in fallbacks)
    for name, value in values.items():
        summary_writer.add_scalar(name, value, global_step)


def close_summary_writer(summary_writer: Any) -> None:
    if summary_writer is not None:
        summary_writer.close()
