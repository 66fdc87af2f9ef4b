"""What a query from someone else may use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SqlLimits:
    """A query under limits is one SELECT, and reaches no file and no setting."""

    seconds: float = 60
    memory_bytes: int = 2 << 30
    result_bytes: int = 4 << 30
