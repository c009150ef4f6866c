"""Packs the checks' folder into one archive that is small enough to send."""

import tarfile
from pathlib import Path

MOST_BYTES = 14_000_000
MOST_LOG_BYTES = 400_000


def shorten_log(path: Path) -> None:
    """A log's beginning and its end say the most."""
    size, half = path.stat().st_size, MOST_LOG_BYTES // 2
    if size > MOST_LOG_BYTES:
        with path.open("rb") as log:
            head = log.read(half)
            log.seek(size - half)
            tail = log.read()
        path.write_bytes(head + f"\n[{size - 2 * half} bytes are left out here]\n".encode() + tail)


def pack(folder: Path, target: Path) -> None:
    """Weights, checkpoints and, while the rest is too large, the largest files are left out, and listed."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    for path in files:
        if path.suffix in (".log", ".txt") or "nccl" in path.name:
            shorten_log(path)
    left_out = [path for path in files if path.suffix in (".safetensors", ".ckpt")]
    kept = sorted(set(files) - set(left_out), key=lambda path: path.stat().st_size)
    listing = folder / "left-out.txt"
    partial = folder.with_name(f"{folder.name}.partial")
    while True:
        listing.write_text("".join(f"{path.relative_to(folder)}\n" for path in sorted(left_out)))
        with tarfile.open(partial, "w:gz", compresslevel=6) as archive:
            for path in sorted([*kept, listing]):
                archive.add(path, Path(folder.name, path.relative_to(folder)))
        excess = partial.stat().st_size - MOST_BYTES
        if excess <= 0:
            break
        while excess > 0:
            excess -= kept[-1].stat().st_size
            left_out.append(kept.pop())
    partial.replace(target)
