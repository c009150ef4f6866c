"""Hooks on the process groups' collectives, and on the waits for them."""

import contextlib
import itertools
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

import torch.distributed as dist

import torch

from .audit import Audit
from .ddp import Reducers
from .gpu_marks import GpuMarks
from .marks import ASYNC_CALL, BLOCKING_CALL, BUCKET_CALL, CALL_END, DRAIN, LEAVE, MESSAGE_CALL, WAIT
from .patching import Function, is_compiling, wrap
from .recording import Recording

# The methods of ProcessGroup, under their names in several releases, by the nearest operation that an archive knows.
METHODS = {
    "all_reduce": "allreduce allreduce_coalesced reduce barrier monitored_barrier",
    "all_gather": "allgather _allgather_base all_gather_single allgather_coalesced allgather_into_tensor_coalesced "
    "all_gather_single_coalesced gather gather_single",
    "reduce_scatter": "reduce_scatter _reduce_scatter_base reduce_scatter_single reduce_scatter_tensor_coalesced "
    "reduce_scatter_single_coalesced",
    "broadcast": "broadcast scatter",
    "all_to_all": "alltoall alltoall_base all_to_all_single",
    "exchange": "send recv recv_anysource",
}
BLOCKING_METHODS = ("monitored_barrier", "_broadcast_coalesced")
MOST_CONTROL_BYTES = 256
MOST_UNAWAITED = 10_000


class Message(NamedTuple):
    is_sent: bool
    peer: int | None  # The rank of its other end within the group, if that is known.


def bytes_in(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return int(value._values().nbytes if value.is_sparse else value.nbytes)
    return sum(map(bytes_in, value)) if isinstance(value, (list, tuple)) else 0


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_cpu
    return isinstance(value, (list, tuple)) and any(map(is_on_gpu, value))


class Collectives:
    def __init__(self, recording: Recording, reducers: Reducers) -> None:
        self.recording = recording
        self.reducers = reducers
        self.audit = Audit(recording)
        self.identities = itertools.count(1)
        self.routes: dict[tuple[str, str, str, Message | None], int | None] = {}
        # By the address of a Work: its call's kind and identity. Holding the Work would keep its tensors alive.
        self.unawaited: dict[int, tuple[float, int]] = {}
        self.follows_streams = False

    def install(self) -> None:
        for op, names in METHODS.items():
            for name in names.split():
                wrap(name, partial(self.around_call, op, name), dist.ProcessGroup)
        # DDP sends its buffers, such as batch norm's, with this before each forward pass. It returns when done.
        wrap("_broadcast_coalesced", partial(self.around_call, "broadcast", "_broadcast_coalesced"), dist)
        wrap("wait", self.around_wait, dist.Work)
        wrap("wait", self.around_future_wait, torch._C.Future)
        wrap("init_process_group", self.around_init, dist.distributed_c10d, dist, dist.device_mesh)
        wrap("destroy_process_group", self.around_destroy, dist.distributed_c10d, dist)
        self.recording.after_flush = self.audit.advance

    def around_init(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if dist.get_world_size() > 1 and dist.get_backend() != "fake":
                self.recording.join()
            return result

        return wrapper

    def around_destroy(self, original: Function) -> Function:
        """A short script may get here before its ranks have agreed on their run, for which they need the group."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.recording.flush(urgent=True)
            self.audit.abandon()
            self.routes.clear()  # The next groups get the same names.
            return original(*args, **kwargs)

        return wrapper

    def route_of(self, group: Any, op: str, size: int, is_bucket: bool, message: Message | None) -> int | None:
        """Nothing for a group of one rank, which communicates with nobody."""
        purpose = "unknown"
        if size <= MOST_CONTROL_BYTES and not is_bucket:
            purpose = "control"
        elif message:
            purpose = "activations"
        elif self.recording.in_backward and op in ("all_reduce", "reduce_scatter"):
            purpose = "gradients"
        elif op == "all_gather" and "sharding.mode" in self.recording.description.learned:
            purpose = "parameters"
        key = (group.group_name, op, purpose, message)
        if key not in self.routes:
            self.routes[key] = self.add_route(group, op, purpose, message)
        return self.routes[key]

    def add_route(self, group: Any, op: str, purpose: str, message: Message | None) -> int | None:
        if group.size() == 1 or group not in dist.distributed_c10d._world.pg_group_ranks:
            return None
        route: dict[str, Any] = {"message": "route", "op": op, "purpose": purpose, "group": "world", "ranks": []}
        route |= {"to": -1, "from": -1, "description": getattr(group, "group_desc", "")[:64]}
        if message and message.peer is not None:
            route["to" if message.is_sent else "from"] = dist.get_global_rank(group, message.peer)
        if group is not dist.group.WORLD:
            route |= {"group": f"group {group.group_name}", "ranks": dist.get_process_group_ranks(group)}
        return self.recording.add_route(route)

    def follows_this_thread(self) -> bool:
        """On a GPU the backward pass runs on threads of the autograd engine."""
        recording = self.recording
        return get_ident() == recording.thread or (recording.in_backward and torch._C._current_graph_task_id() != -1)

    def begin(self, op: str, group: Any, size: int, blocks: bool, message: Message | None) -> tuple[float, int] | None:
        recording = self.recording
        followed = self.follows_this_thread()
        if not followed and not self.reducers.watching:  # A comm hook may go on in the group's own threads.
            return None
        kind = ASYNC_CALL
        if message:
            kind = MESSAGE_CALL
        elif blocks and followed:
            if recording.marks.on_step_queue():
                kind = BLOCKING_CALL
            else:
                self.follow_streams()
        elif followed and self.reducers.watching:
            kind = BUCKET_CALL
            # The engine calls this when all gradients are computed, just before the reducer's own call that waits.
            with contextlib.suppress(RuntimeError):
                torch.autograd.Variable._execution_engine.queue_callback(self.note_drain)
        route = self.route_of(group, op, size, kind == BUCKET_CALL, message)
        if route is None:
            return None
        identity = next(self.identities)
        recording.mark(kind, identity, size, route)
        if recording.watch:
            recording.watch.note_call(identity, route, size)
        return kind, identity

    def note_drain(self) -> None:
        self.recording.mark(DRAIN)

    def note_end(self, identity: int, _future: Any = None) -> None:
        self.recording.mark(CALL_END, identity)

    def follow(self, method: str, call: tuple[float, int], work: Any, args: tuple[Any, ...]) -> None:
        """A collective whose end is not marked here ends with the script's wait for it."""
        kind, identity = call
        if not isinstance(work, dist.Work):
            if kind != MESSAGE_CALL:  # NCCL gives one Work for a whole batch of messages.
                self.note_end(identity)
            return
        if len(self.unawaited) > MOST_UNAWAITED:
            self.unawaited.clear()
        self.unawaited[id(work)] = call
        if kind in (BLOCKING_CALL, MESSAGE_CALL):
            return
        if not isinstance(self.recording.marks, GpuMarks) and not is_on_gpu(args):
            with contextlib.suppress(RuntimeError):  # Some kinds of work have no future.
                work.get_future().add_done_callback(partial(self.note_end, identity))
        else:
            self.follow_on_gpu(method, identity, work, args)

    def follow_on_gpu(self, method: str, identity: int, work: Any, args: tuple[Any, ...]) -> None:
        """A future's callback would run on a stream of PyTorch's pool, and could stall the script's work there. Any
        use of a future also delays the reuse of its tensors' memory, and before PyTorch 2.10 a coalesced collective's
        is null. So only the futures of DDP's buckets are used, which DDP keeps and waits on in any case."""
        marks = self.recording.marks
        if not isinstance(marks, GpuMarks) or not marks.on_step_queue():
            return  # Training has not begun, or FSDP will wait on a stream of its own.
        # NCCL's future is done as soon as its kernel is queued. A wait for Gloo's would block the host.
        if method == "allreduce" and self.reducers.may_send_bucket() and (future := work.get_future()).done():
            marks.add_end_of(future, identity)
        elif bytes_in(args[:2]) > MOST_CONTROL_BYTES:
            self.recording.disown(
                "ends",
                "ends_untimed",
                "the end of an asynchronous collective cannot be timed without disturbing the script, so the wait "
                "for it is known, but not how long its transfer took",
            )

    def around_call(self, op: str, method: str, original: Function) -> Function:
        recording = self.recording
        blocks = method in BLOCKING_METHODS
        compares_two = op in ("all_gather", "reduce_scatter", "broadcast")  # The whole array is their output or input.

        def wrapper(group: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recording.active:
                return original(group, *args, **kwargs)
            call = work = counted = None
            try:
                options = kwargs.get("opts", args[-1] if args else None)
                # Of an all-to-all, what the rank receives. That shows how many tokens its experts get.
                size = bytes_in(args[0]) if args else 0
                if compares_two and len(args) > 1:
                    size = max(size, bytes_in(args[1]))
                message = None
                if op == "exchange":
                    message = Message(method == "send", args[1] if len(args) > 2 else None)
                call = self.begin(op, group, size, blocks or not getattr(options, "asyncOp", True), message)
                counted = self.audit.count(group) if self.audit.expected else None
            except Exception as error:
                recording.fail(error)
            try:
                work = original(group, *args, **kwargs)
                return work
            finally:
                try:
                    if call:
                        self.follow(method, call, work, args)
                    if counted is not None:
                        self.audit.account_for(group, counted)
                except Exception as error:
                    recording.fail(error)

        return wrapper

    def around_wait(self, original: Function) -> Function:
        recording = self.recording

        def wrapper(work: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not recording.active:
                return original(work, *args, **kwargs)
            kind, identity = self.unawaited.pop(id(work), (ASYNC_CALL, 0))
            holds_up_step = kind != BLOCKING_CALL and self.follows_this_thread() and recording.marks.on_step_queue()
            if holds_up_step:
                recording.mark(WAIT)
            try:
                return original(work, *args, **kwargs)
            finally:
                if identity:
                    recording.mark(CALL_END, identity)
                if holds_up_step:
                    recording.mark(LEAVE, WAIT)

        return wrapper

    def around_future_wait(self, original: Function) -> Function:
        """A comm hook such as PowerSGD waits for one collective before it issues the next."""
        recording = self.recording

        def wrapper(future: Any, /) -> Any:
            if is_compiling() or not self.reducers.watching:
                return original(future)
            if not self.follows_this_thread() or not recording.marks.on_step_queue():
                return original(future)
            recording.mark(WAIT)
            try:
                return original(future)
            finally:
                recording.mark(LEAVE, WAIT)

        return wrapper

    def follow_streams(self) -> None:
        """FSDP runs its collectives on streams of their own. The step is held up where its stream waits for those."""
        if self.follows_streams:
            return
        self.follows_streams = True
        recording = self.recording

        def around_stream_wait(original: Function) -> Function:
            def wrapper(stream: Any, /, *args: Any, **kwargs: Any) -> Any:
                if is_compiling() or not self.follows_this_thread() or not recording.marks.is_step_queue(stream):
                    return original(stream, *args, **kwargs)
                recording.mark(WAIT)
                try:
                    return original(stream, *args, **kwargs)
                finally:
                    recording.mark(LEAVE, WAIT)

            return wrapper

        wrap("wait_event", around_stream_wait, torch.cuda.Stream)  # wait_stream() goes through it too.
