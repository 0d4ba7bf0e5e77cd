"""Kept for scripts that import it. The `"xla"` back end and `xla://` come with the device."""

import torch.distributed as dist


class _ByBackend(type):
    def __instancecheck__(cls, group: object) -> bool:
        return isinstance(group, dist.ProcessGroup) and dist.get_backend(group) == "xla"


class ProcessGroupXla(metaclass=_ByBackend):
    """For `isinstance`. The groups themselves are PyTorch's, around Tarry's back end."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError('make a group with torch.distributed.init_process_group("xla")')
