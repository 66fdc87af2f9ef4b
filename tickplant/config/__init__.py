"""tickplant.toml: one file that describes a whole stack."""

from tickplant.config.loading import FILE_NAME, find, load
from tickplant.config.project import Project

__all__ = ["FILE_NAME", "Project", "find", "load"]
