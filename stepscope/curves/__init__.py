"""Training logs in, series out. Drawing them is the page's job."""

from stepscope.curves.choose import choose_log
from stepscope.curves.export import to_json
from stepscope.curves.place import Place, locate
from stepscope.curves.read import MAX_BYTES, read_log
from stepscope.curves.series import Log, LogError, Mark, Series
from stepscope.curves.shaping import downsample, smooth

__all__ = [
    "MAX_BYTES",
    "Log",
    "LogError",
    "Mark",
    "Place",
    "Series",
    "choose_log",
    "downsample",
    "locate",
    "read_log",
    "smooth",
    "to_json",
]
