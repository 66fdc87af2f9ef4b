"""The state of a processor with reset="never", saved at each close so that a restart replays one date."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import cloudpickle

from tick.errors import Halted
from tick.log.files import write_atomically

CHECKPOINT_FORMAT = 1


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def save(self, position: int, saved: Any) -> None:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(
                self._directory / f"{position}.state", cloudpickle.dumps((CHECKPOINT_FORMAT, saved))
            )
        except (OSError, TypeError, pickle.PicklingError) as error:
            raise Halted(f"cannot save the state in {self._directory}: {error}") from None

    def load(self, position: int) -> Any:
        path = self._directory / f"{position}.state"
        try:
            version, saved = pickle.loads(path.read_bytes())
        except Exception as error:
            raise Halted(f"cannot load the state from {path}: {error}") from None
        if version != CHECKPOINT_FORMAT:
            raise Halted(f"{path} has format {version}; this release reads {CHECKPOINT_FORMAT}")
        return saved

    def delete_before(self, position: int) -> None:
        for path in self._directory.glob("*.state"):
            if int(path.stem) < position:
                path.unlink()
