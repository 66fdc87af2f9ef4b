"""Analytics on tables in memory, in numba, on all cores."""

from hdb.kernels.columns.source import Parted
from hdb.kernels.joins.asof import asof_join
from hdb.kernels.joins.markouts import markouts
from hdb.kernels.joins.window import window_join
from hdb.kernels.summaries.bars import bars
from hdb.kernels.summaries.quotes import quote_stats
from hdb.kernels.text.search import contains, find

__all__ = ["Parted", "asof_join", "bars", "contains", "find", "markouts", "quote_stats", "window_join"]
