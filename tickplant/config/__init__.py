"""tickplant.toml: one file that describes a whole stack."""

from tickplant.config.loading import find, load
from tickplant.config.project import Project

__all__ = ["Project", "find", "load"]
