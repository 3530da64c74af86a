"""Training logs in, series out. Drawing them is the page's job."""

from stepscope.curves.names import choose_log, metric_of
from stepscope.curves.place import Place, locate
from stepscope.curves.read import MAX_BYTES, may_be_log, read_log
from stepscope.curves.series import Log, LogError, LogSeries, Mark, to_json
from stepscope.curves.smoothing import downsample, smooth
