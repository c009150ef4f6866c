"""Hooks on the functional collectives, which DTensor and compiled graphs issue from C++."""

from functools import partial
from itertools import cycle
from typing import Any, cast

from torch._C._distributed_c10d import _resolve_process_group

import torch

from .collectives import MOST_UNAWAITED, Collectives, Message, bytes_in
from .marks import CALL_END, LEAVE, WAIT
from .patching import Function, below_dispatcher, is_real

OPERATORS = {
    "all_reduce": "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_",
    "all_gather": "all_gather_into_tensor all_gather_into_tensor_out all_gather_into_tensor_coalesced",
    "reduce_scatter": "reduce_scatter_tensor reduce_scatter_tensor_out reduce_scatter_tensor_coalesced",
    "broadcast": "broadcast broadcast_",
    "all_to_all": "all_to_all_single",
    "exchange": "isend irecv batch_p2p_ops",
}


def tensors_in(value: Any) -> list[torch.Tensor]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def storage_of(tensor: torch.Tensor) -> int:
    """PyTorch finds a tensor's collective by the same."""
    return int(tensor.untyped_storage()._cdata)


def whole_bytes(name: str, args: tuple[Any, ...]) -> int:
    size = bytes_in(args[0])
    if name.startswith("all_gather"):
        return size * int(args[1])
    if name == "all_to_all_single" and len(args[1]) and len(args[0]):
        return size // len(args[0]) * int(sum(args[1]))
    return size


def parts_of(name: str, args: tuple[Any, ...]) -> list[tuple[int, Message | None]]:
    """The bytes of each collective or message that the operator starts."""
    if name == "batch_p2p_ops":
        kinds, peers, _tags, tensors = args[:4]
        return [
            (bytes_in(tensor), Message(kind == "isend", peer))
            for kind, peer, tensor in zip(kinds, peers, tensors, strict=True)
        ]
    return [(whole_bytes(name, args), Message(name == "isend", args[1]) if name in ("isend", "irecv") else None)]


class FunctionalCollectives:
    def __init__(self, collectives: Collectives) -> None:
        self.collectives = collectives
        self.recording = collectives.recording
        self.unawaited: dict[int, int] = {}  # By the storage of a result, its call's identity.
        # The hooks last as long as these.
        self.libraries = [
            torch.library.Library(name, "IMPL")  # type: ignore[no-untyped-call]
            for name in ("_c10d_functional", "_dtensor")
        ]

    def install(self) -> None:
        functional, dtensor = self.libraries
        for op, names in OPERATORS.items():
            for name in names.split():
                below_dispatcher(functional, name, partial(self.around_call, op, name))
        below_dispatcher(dtensor, "shard_dim_alltoall", partial(self.around_call, "all_to_all", "shard_dim_alltoall"))
        below_dispatcher(functional, "wait_tensor", self.around_wait)

    def around_call(self, op: str, name: str, original: Function) -> Function:
        recording, collectives = self.recording, self.collectives
        blocks, tensors_at = name == "shard_dim_alltoall", 3 if name == "batch_p2p_ops" else 0

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            counted = group = None
            identities: list[int] = []
            try:
                if recording.active and all(map(is_real, tensors_in(args[tensors_at]))):
                    group = args[-1]
                    if isinstance(group, str):
                        group = _resolve_process_group(cast(Any, group))
                    calls = [collectives.begin(op, group, size, blocks, peer) for size, peer in parts_of(name, args)]
                    identities = [call[1] for call in calls if call]
                    counted = collectives.audit.count(group) if collectives.audit.expected else None
            except Exception as error:
                recording.fail(error)
            result = original(keys, *args, **kwargs)
            try:
                if identities and blocks:
                    recording.mark(CALL_END, identities[0])
                elif identities:
                    if len(self.unawaited) > MOST_UNAWAITED:
                        self.unawaited.clear()
                    self.unawaited.update(zip(map(storage_of, tensors_in(result)), cycle(identities)))
                if counted is not None:
                    collectives.audit.account_for(group, counted)
            except Exception as error:
                recording.fail(error)
            return result

        return kernel

    def around_wait(self, original: Function) -> Function:
        recording = self.recording

        def kernel(keys: Any, tensor: torch.Tensor) -> Any:
            may_be_known = self.unawaited and recording.active and is_real(tensor) and not tensor.is_sparse
            identity = self.unawaited.pop(storage_of(tensor), 0) if may_be_known else 0
            if not identity:
                return original(keys, tensor)
            holds_up_step = self.collectives.follows_this_thread() and recording.marks.on_step_queue()
            if holds_up_step:
                recording.mark(WAIT)
            try:
                return original(keys, tensor)
            finally:
                recording.mark(CALL_END, identity)
                if holds_up_step:
                    recording.mark(LEAVE, WAIT)

        return kernel
