"""Reads a metrics archive as docs/archive-format.md describes it, without the analyzer's code."""

import json
import zipfile
from array import array
from pathlib import Path
from typing import Any

PHASES = ["batch_load", "init", "fwd_pass", "comp_loss", "backprop", "agg", "opt_step", "comp_metrics", "end"]


class Archive:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.manifest: dict[str, Any] = json.loads(self.members["lockstep.json"])
        self.ranks: list[int] = self.manifest["ranks"]

    def worker(self, rank: int) -> dict[str, Any]:
        worker: dict[str, Any] = json.loads(self.members[f"workers/{rank}/worker.json"])
        return worker

    def events(self, kind: str, rank: int = 0) -> list[dict[str, Any]]:
        return [event for event in self.worker(rank)["events"] if event["event"] == kind]

    def columns(self, table: str = "steps", rank: int = 0) -> dict[str, "array[float]"]:
        columns = {}
        for column, kind in self.worker(rank)["tables"][table]["columns"].items():
            values = columns[column] = array("f" if kind == "f32" else "d")
            piece = 0
            while (name := f"workers/{rank}/{table}/{column}.{piece}.{kind}") in self.members:
                values.frombytes(self.members[name])
                piece += 1
        return columns

    def fingerprints(self) -> set[str]:
        """The ranks' checksums of their final parameters. There is one if all ended with the same."""
        return {self.events("finish", rank)[0]["parameters_crc32"] for rank in self.ranks}

    def mean_losses(self) -> list[float]:
        """Each step's loss over all ranks' samples."""
        ranks = [self.columns(rank=rank) for rank in self.ranks]
        return [
            sum(rank["loss"][step] * rank["samples"][step] for rank in ranks)
            / sum(rank["samples"][step] for rank in ranks)
            for step in range(len(ranks[0]["loss"]))
        ]

    def saved_tensors(self) -> dict[str, tuple[list[int], bytes]]:
        """The shape and the bytes of each fp32 tensor that `save_weights` wrote beside the archive."""
        data = self.path.with_name(self.path.stem.replace("metrics", "weights") + ".safetensors").read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        return {
            name: (entry["shape"], data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
            for name, entry in json.loads(data[8:start]).items()
            if entry.get("dtype") == "F32"
        }
