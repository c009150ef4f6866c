"""Names the process groups that a rank is in. harness/record/find_mesh.cpp makes a mesh of them."""

import sys
from collections.abc import Iterator
from typing import Any

# Older releases of Megatron describe no group, and keep each in a variable of this name.
MEGATRON_GROUPS = ("TENSOR_MODEL_PARALLEL", "PIPELINE_MODEL_PARALLEL", "CONTEXT_PARALLEL", "EXPERT_MODEL_PARALLEL")


def groups_of_dtensor(parameter: Any, is_fsdp: bool) -> Iterator[tuple[str, Any]]:
    """FSDP takes a mesh's first dimensions, up to one that shards. Any other that shards splits the layer."""
    mesh = parameter.device_mesh
    for dimension, placement in enumerate(parameter.placements):
        group = mesh.get_group(dimension)
        if is_fsdp:
            yield "replicate" if placement.is_replicate() else "shard", group
            is_fsdp = placement.is_replicate()
            continue
        if mesh.mesh_dim_names:
            yield mesh.mesh_dim_names[dimension], group
        if not placement.is_replicate():
            yield "tensor", group


def groups_of_model(model: Any, is_fsdp: bool) -> list[tuple[str, Any]]:
    """By what the model uses them for, which counts for more than what they are called."""
    groups = []
    for layer in model.modules():
        classes = {cls.__name__ for cls in type(layer).__mro__}
        if "DistributedDataParallel" in classes:
            groups.append(("replicate", layer.process_group))
        if "FullyShardedDataParallel" in classes:
            groups.append(("shard", layer.process_group))
    dtensors = {(each.device_mesh, each.placements): each for each in model.parameters() if hasattr(each, "placements")}
    return groups + [group for each in dtensors.values() for group in groups_of_dtensor(each, is_fsdp)]


def described(groups: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Empty `ranks` stand for all."""
    dist = sys.modules["torch"].distributed
    if not dist.is_available() or not dist.is_initialized():
        return []
    members = dist.distributed_c10d._world.pg_group_ranks
    return [
        {"name": name[:64], "ranks": sorted(members[group]) if group.size() < dist.get_world_size() else []}
        for name, group in dict.fromkeys(groups)
        if group in members and group.size() > 1
    ]


def groups_of_process() -> list[tuple[str, Any]]:
    """DeviceMesh and Megatron describe each group that they make."""
    dist = sys.modules["torch"].distributed
    if not dist.is_available():
        return []
    megatron = sys.modules.get("megatron.core.parallel_state")
    groups = [(name, getattr(megatron, f"_{name}_GROUP", None)) for name in MEGATRON_GROUPS]
    groups += [(getattr(group, "group_desc", ""), group) for group in dist.distributed_c10d._world.pg_map]
    return [(name, group) for name, group in groups if isinstance(group, dist.ProcessGroup)]
