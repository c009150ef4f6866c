"""What the first checks learn about this machine and this build, and the later ones are planned from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

FILE_NAME = "machine.json"


@dataclass
class Machine:
    version: str = ""  # Empty if the harness does not start.
    backends: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)  # The UUIDs of those that can be used.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def several_workers(self) -> int:
        """One on each GPU, and two at least."""
        return max(2, len(self.gpus))

    @staticmethod
    def load(folder: Path) -> "Machine":
        path = folder / FILE_NAME
        return Machine(**json.loads(path.read_text())) if path.exists() else Machine()

    def save(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self), indent=1))
