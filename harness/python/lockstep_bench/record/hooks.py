"""Puts all hooks into PyTorch. Importing this module imports PyTorch."""

import torch

from .annotations import Annotations
from .collectives import Collectives
from .ddp import Reducers
from .functional import FunctionalCollectives
from .loop import Loop
from .models import Models
from .patching import is_compiling, keep_package_from_compiler
from .pauses import Pauses


def install(annotations: Annotations) -> None:
    recording = annotations.recording
    keep_package_from_compiler()
    annotations.is_compiling = is_compiling
    models, reducers = Models(recording), Reducers(recording)
    models.install()
    Pauses(recording).install()
    Loop(recording, models, reducers).install()
    if torch.distributed.is_available():
        reducers.install()
        collectives = Collectives(recording, reducers)
        collectives.install()
        FunctionalCollectives(collectives).install()
