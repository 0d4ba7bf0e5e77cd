"""Saves a checkpoint every so many steps, each in a folder named by its step."""

import os
import signal
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch.distributed.checkpoint as checkpoint
from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from torch import Tensor
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter

from torch_xla import _nests, _ranks, _steps
from torch_xla.experimental.distributed_checkpoint.planners import SPMDLoadPlanner, SPMDSavePlanner


class CheckpointManager:
    """With `chkpt_on_preemption`, SIGTERM makes the next step save, and the process goes on."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        save_interval: int,
        max_to_keep: int = 0,
        max_pending_async: int = 1,
        num_of_threads: int = 1,
        process_group: object = None,
        chkpt_on_preemption: bool = True,
    ) -> None:
        if save_interval < 1 or max_pending_async < 1 or max_to_keep < 0:
            raise ValueError(
                "save_interval and max_pending_async must be above 0, and max_to_keep not below"
            )
        if _ranks.size() > 1:
            raise RuntimeError(
                "CheckpointManager is for the one process of SPMD. Ranks can use "
                "torch.distributed.checkpoint itself."
            )
        self.base_path = os.path.join(path, "")
        self.save_interval, self.max_to_keep = save_interval, max_to_keep
        self.chkpt_on_preemption, self._threads = chkpt_on_preemption, num_of_threads
        self._files, self._root = url_to_fs(self.base_path)
        self._writer = ThreadPoolExecutor(1)
        self._most_pending = max_pending_async
        self._pending: deque[Future[None]] = deque()
        self._is_preempted, self._preempted_step = False, -1
        if chkpt_on_preemption and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_preempted", True))

    def all_steps(self) -> list[int]:
        """The index of a checkpoint is written last, so one that has it is whole."""
        folders = (name.split("/")[-2] for name in self._files.glob(f"{self._root}/*/.metadata"))
        return sorted(int(name) for name in folders if name.isdigit())

    def reached_preemption(self, step: int) -> bool:
        if self._is_preempted and self._preempted_step < 0:
            self._preempted_step = step
        return step == self._preempted_step

    def should_save(self, step: int) -> bool:
        return self.reached_preemption(step) or step % self.save_interval == 0

    def save(self, step: int, state_dict: dict[str, Any], force: bool = False) -> bool:
        if due := force or self.should_save(step):
            self.join()
            self._write(step, state_dict)
        return due

    def save_async(self, step: int, state_dict: dict[str, Any], force: bool = False) -> bool:
        """Copies the state to the host, and writes it on another thread."""
        if due := force or self.should_save(step):
            _steps.sync()
            self._wait(leaving=self._most_pending - 1)
            copy = _nests.replace(Tensor, lambda x: x.detach().to("cpu", copy=True), state_dict)
            self._pending.append(self._writer.submit(self._write, step, copy))
        return due

    def join(self) -> None:
        """Waits for the saves that are under way, and raises the error of one that has failed."""
        self._wait(leaving=0)

    def restore(self, step: int, state_dict: dict[str, Any]) -> None:
        self.join()
        if step not in (steps := self.all_steps()):
            raise ValueError(f"there is no checkpoint of step {step}; there are those of {steps}")
        reader = FsspecReader(f"{self.base_path}{step}")
        checkpoint.load(state_dict, storage_reader=reader, planner=SPMDLoadPlanner(), no_dist=True)

    def _wait(self, leaving: int) -> None:
        while len(self._pending) > leaving:
            self._pending.popleft().result()

    def _write(self, step: int, state_dict: dict[str, Any]) -> None:
        if self._files.exists(f"{self._root}/{step}"):
            self._files.rm(f"{self._root}/{step}", recursive=True)
        writer = FsspecWriter(f"{self.base_path}{step}", thread_count=self._threads)
        checkpoint.save(state_dict, storage_writer=writer, planner=SPMDSavePlanner(), no_dist=True)
        older = [each for each in self.all_steps() if each != step]
        while self.max_to_keep and len(older) >= self.max_to_keep:
            self._files.rm(f"{self._root}/{older.pop(0)}", recursive=True)
