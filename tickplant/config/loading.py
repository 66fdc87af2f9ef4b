"""Finding and reading tickplant.toml, and saying what is wrong with it."""

from __future__ import annotations

import os
import sys
import tomllib
from pathlib import Path

from pydantic import ValidationError

from tick.errors import DataError
from tickplant.config.project import Project

FILE_NAME = "tickplant.toml"
_SHOWN_MISTAKES = 10


def find(path: str | os.PathLike[str] | None = None) -> Path | None:
    """The file or folder given, else TICKPLANT_CONFIG, else the nearest file from this folder up."""
    if given := path or os.environ.get("TICKPLANT_CONFIG"):
        found = Path(given).expanduser().absolute()
        return found / FILE_NAME if found.is_dir() else found
    nearby = (folder / FILE_NAME for folder in [Path.cwd(), *Path.cwd().parents])
    # It names code to run, so somebody else's, as in /tmp, is never picked up unasked.
    return next((file for file in nearby if file.is_file() and _is_trusted(file)), None)


def _is_trusted(file: Path) -> bool:
    return file.parent == Path.cwd() or file.stat().st_uid in (0, os.getuid())


def load(path: str | os.PathLike[str] | None = None) -> Project:
    """Also puts the file's folder on `sys.path`, for its `module:function` names."""
    found = find(path)
    if found is None:
        raise DataError(f"there is no {FILE_NAME} here or above; `tickplant init` writes one")
    try:
        project = Project.at(found, tomllib.loads(found.read_text("utf-8-sig")))
    except ValidationError as error:
        mistakes = Project.mistakes(error)[:_SHOWN_MISTAKES]
        raise DataError("\n".join(f"{found}: {mistake}" for mistake in mistakes)) from None
    except OSError as error:
        raise DataError(f"cannot read {found}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{found} is not TOML in UTF-8: {error}") from None
    if str(project.root) not in sys.path:
        sys.path.append(str(project.root))
    return project
