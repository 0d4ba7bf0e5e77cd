"""Joins the ranks' checkpoints into a state dict for the plain model. It needs no device."""

import functools
import glob
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

# The key of a parameter's shard, its start among the joined shards' elements, and its shape.
_Location = tuple[str, int, tuple[int, ...]]


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _original_name(name: str) -> str:
    return name.replace("_fsdp_wrapped_module.", "").replace("_fpw_module.", "")


def _locations(metadata: Mapping[str, Any]) -> dict[str, _Location]:
    """Reads Tarry's metadata, or that of a checkpoint that PyTorch/XLA wrote."""
    if "parameter_info" in metadata:
        return dict(metadata["parameter_info"])
    locations = {}
    for prefix, shards in metadata["shard_info"].items():
        for key, info in shards.items():
            name = _join(prefix, info["_orig_name"])
            names, shapes = [name], [info["_orig_size"]]
            if name in metadata["flatten_info"]:
                inner, shapes, _ = metadata["flatten_info"][name]
                names = [_join(name.rpartition(".")[0], each) for each in inner]
            start = 0
            for each, shape in zip(names, shapes, strict=True):
                locations[each] = _join(prefix, key), start, tuple(shape)
                start += math.prod(shape)
    return locations


def consolidate_sharded_state_dicts(
    state_dict_list: Sequence[Mapping[str, Any]], shard_metadata: Mapping[str, Any]
) -> dict[str, Any]:
    """The state dicts are in the order of the ranks. Buffers are taken from the first."""
    if len(state_dict_list) != (ranks := shard_metadata["world_size"]):
        raise ValueError(f"there are {len(state_dict_list)} state dicts for {ranks} ranks")

    @functools.lru_cache(maxsize=1)
    def joined(key: str) -> Tensor:
        return torch.cat([state[key].flatten() for state in state_dict_list])

    @functools.cache  # tied weights stay tied
    def parameter(key: str, start: int, shape: tuple[int, ...]) -> Tensor:
        return joined(key)[start : start + math.prod(shape)].view(shape).clone()

    locations = _locations(shard_metadata)
    full = {name: parameter(*location) for name, location in locations.items()}
    sharded = {key for key, _, _ in locations.values()} | set(shard_metadata.get("shard_keys", ()))
    for name, value in state_dict_list[0].items():
        if name not in sharded:
            cast = shard_metadata.get("buffer_info", {}).get(name)
            full[name] = value.to(cast["_orig_dtype"]) if cast else value
    return {_original_name(name): value for name, value in full.items()}


def _load(path: str) -> dict[str, Any]:
    checkpoint = torch.load(path, map_location="cpu")
    if not isinstance(checkpoint, dict) or not {"model", "shard_metadata"} <= checkpoint.keys():
        raise ValueError(f"{path} is not a dict with the keys 'model' and 'shard_metadata'")
    return checkpoint


def consolidate_sharded_model_checkpoints(
    ckpt_prefix: str, ckpt_suffix: str = "*.pth", save_path: str = "", save_model: bool = True
) -> tuple[dict[str, Any], str | None]:
    """Joins the files that match `ckpt_prefix + ckpt_suffix`, and saves `{"model": state_dict}`.

    Returns the state dict, and the path if it was saved.
    """
    pattern = f"{ckpt_prefix}{ckpt_suffix}"
    save_path = save_path or f"{ckpt_prefix}_consolidated.pth"
    # The result of an earlier call matches the default pattern.
    paths = [p for p in glob.glob(pattern) if os.path.abspath(p) != os.path.abspath(save_path)]
    if not paths:
        raise FileNotFoundError(f"no checkpoint matches {pattern}")
    checkpoints = sorted(map(_load, paths), key=lambda each: each["shard_metadata"]["rank"])
    metadata = [checkpoint["shard_metadata"] for checkpoint in checkpoints]
    found = [f"{each['rank']} of {each['world_size']}" for each in metadata]
    if found != [f"{rank} of {len(found)}" for rank in range(len(found))]:
        raise ValueError(f"{pattern} must match one file for each rank, but has {', '.join(found)}")
    full = consolidate_sharded_state_dicts([each["model"] for each in checkpoints], metadata[0])
    if not save_model:
        return full, None
    torch.save({"model": full}, save_path)
    return full, save_path
