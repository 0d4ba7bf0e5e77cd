"""Patches for copying, storing and sharing tensors."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from tarry._native import native
from tarry._patches.tools import NAME, Function, forget_name, replaces


def apply() -> None:
    _patch_is_xla()
    forget_name(torch.Tensor.__deepcopy__)
    forget_name(torch.Tensor._reduce_ex_internal)
    _patch_storage_bytes()
    _patch_dlpack()
    _patch_swap()


def _patch_is_xla() -> None:
    torch.Tensor.is_xla = property(lambda self: self.device.type == NAME)  # type: ignore[attr-defined]


def _patch_storage_bytes() -> None:
    """`pickle`, the old checkpoint format and `byteswap` reach a storage by its address."""

    @replaces(torch.UntypedStorage, "_write_file")
    def write(original: Function, self: torch.UntypedStorage, *args: Any) -> Any:
        return original(self.cpu() if self.device.type == NAME else self, *args)

    @replaces(torch.UntypedStorage, "_set_from_file")
    def read(original: Function, self: torch.UntypedStorage, *args: Any) -> Any:
        if self.device.type != NAME:
            return original(self, *args)
        return self.copy_(original(torch.UntypedStorage(self.nbytes()), *args))

    @replaces(torch.UntypedStorage, "_byteswap")
    def swap(original: Function, self: torch.UntypedStorage, *args: Any) -> Any:
        if self.device.type != NAME:
            return original(self, *args)
        host = self.cpu()
        original(host, *args)
        self.copy_(host)


def _patch_dlpack() -> None:
    """The device's memory has no address to share, but a consumer may ask for a CPU copy."""

    @replaces(torch.Tensor, "__dlpack_device__")
    def locate(original: Function, self: torch.Tensor) -> Any:
        if self.device.type != NAME:
            return original(self)
        return DLDeviceType.kDLExtDev, self.device.index

    @replaces(torch.Tensor, "__dlpack__")
    def export(original: Function, self: torch.Tensor, **options: Any) -> Any:
        if self.device.type != NAME:
            return original(self, **options)
        if options.get("dl_device") != (DLDeviceType.kDLCPU, 0) or options.get("copy") is False:
            raise BufferError(f"can't share an {NAME} tensor's memory. Call Tensor.cpu() first.")
        return original(self.cpu(), **options)

    # PyTorch's own consumer asks for the memory where it lies, and only then moves it.
    @replaces(torch.utils.dlpack, "from_dlpack")
    def consume(original: Function, ext_tensor: Any, **options: Any) -> Any:
        ours = isinstance(ext_tensor, torch.Tensor) and ext_tensor.device.type == NAME
        if not ours or options.get("copy") is False:
            return original(ext_tensor, **options)
        target = torch.device(options.get("device") or ext_tensor.device)
        if target.type == NAME and not options.get("copy"):
            return original(ext_tensor, **options)
        return original(ext_tensor.cpu()).to(target)

    torch.from_dlpack = torch.utils.dlpack.from_dlpack


def _patch_swap() -> None:
    """`swap_tensors` rejects weak references, and a buffer holds one to its first tensor."""

    @replaces(torch._C, "_swap_tensor_impl")
    def swap(original: Function, *tensors: torch.Tensor) -> None:
        for tensor in tensors:
            native.forget_first_tensor(tensor)
        original(*tensors)
