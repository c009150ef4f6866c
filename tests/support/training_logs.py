"""Makes up logs in the forms that Megatron-LM and torchtitan print."""

import datetime as dt
from pathlib import Path

BEGAN = dt.datetime(2026, 3, 1, 22, 0)
SECRET = "hf_WouldBeALeak0123456789abcdefghijkl"


def clock(seconds, form="%Y-%m-%d %H:%M:%S"):
    return (BEGAN + dt.timedelta(seconds=seconds)).strftime(form)


def cancelled(seconds, why=""):
    return f"slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT {clock(seconds, '%Y-%m-%dT%H:%M:%S')} {why}***"


def write(name, *parts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(
        "".join(line + "\n" for part in parts for line in ([part] if isinstance(part, str) else part))
    )
    return name


def megatron(steps_s, workers=16, began_s=0, first=1, save_every=None, finishes=False):
    """Its start-up takes 60 s, and a checkpoint 20 s, which its own timer leaves out."""
    arguments = {
        "bf16": True,
        "ffn_hidden_size": 14336,
        "global_batch_size": 8 * workers,
        "group_query_attention": True,
    }
    arguments |= {"hidden_size": 4096, "log_interval": 1, "micro_batch_size": 1, "num_attention_heads": 32}
    arguments |= {"num_layers": 32, "num_query_groups": 8, "padded_vocab_size": 128256, "seq_length": 8192}
    arguments |= {"swiglu": True, "tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 1}
    arguments |= {"add_bias_linear": False, "untie_embeddings_and_output_weights": True, "wandb_project": SECRET}
    arguments |= {"position_embedding_type": "rope", "max_position_embeddings": 8192, "world_size": workers}
    yield f"using world size: {workers}, data-parallel size: {workers // 2}"
    yield from (f"  {name} {'.' * (48 - len(name))} {value}" for name, value in arguments.items())
    yield "time to initialize megatron (seconds): 10.0"
    yield f"[after megatron is initialized] datetime: {clock(began_s + 10)}"
    if first > 1:
        yield f"  successfully loaded checkpoint from /ckpt [ t 1/2, p 1/1 ] at iteration {first - 1}"
    now_s = began_s + 60
    yield f"[before the start of training step] datetime: {clock(now_s)}"
    for step, seconds in enumerate(steps_s, first):
        now_s += seconds
        yield (
            f" [{clock(now_s)}] iteration {step:8}/    9000 | consumed samples: {step * 8 * workers:12} |"
            f" elapsed time per iteration (ms): {1000 * seconds:.1f} | global batch size: {8 * workers:5} |"
        )
        if save_every and step % save_every == 0:
            now_s += 20
            yield f"saving checkpoint at iteration {step:7} to /ckpt in torch_dist format"
            yield f"  successfully saved checkpoint from iteration {step:7} to /ckpt"
    if finishes:
        yield f"[after training is done] datetime: {clock(now_s)}"


def torchtitan(steps_s, mesh="Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2]", ranks=1, finishes=True):
    """A line for the first step and for every tenth, in colour, from each of `ranks`."""

    def lines(seconds, message):
        stamp = clock(seconds, "%Y-%m-%d %H:%M:%S,%f")[:-3]
        return [f"[rank{rank}]:[titan] {stamp} - root - INFO - {message}" for rank in range(ranks)]

    for message in (
        f"Starting job: {SECRET}",
        mesh,
        "CUDA capacity: NVIDIA H100 80GB HBM3 with 79.10GiB memory",
        "\x1b[34mModel llama3 8B \x1b[31msize: 8,030,261,248 total parameters\x1b[39m",
        "Peak FLOPS used for computing MFU: 9.890e+14",
        "Trainer is initialized with local batch size 2, global batch size 8, gradient accumulation steps 1, "
        "sequence length 8192, total steps 1000 (warmup 200)",
    ):
        yield from lines(0, message)
    now_s = 30
    yield from lines(now_s, "Training starts at step 1")
    for step, seconds in enumerate(steps_s, 1):
        now_s += seconds
        if step == 1 or step % 10 == 0:
            tps = 8192 / seconds
            rates = f"tps: {tps:,.0f}  tflops: {tps * 0.0579:,.2f}  mfu: {tps * 5.79 / 989:.2f}%"
            yield from lines(now_s, f"\x1b[31mstep: {step:2}  \x1b[32mloss:  7.1000  memory: 49.50GiB(62.58%)  {rates}")
    if finishes:
        yield from lines(now_s, "Training completed")
