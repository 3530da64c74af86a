"""Find a weakened checkpoint that keeps its task and does less damage than any real one, and write it.

`repairing.py` has the steps in order. `damage.py` and `task.py` say what is measured, `search.py` what is tried, and
`verdict.py` whether it won.
"""

from stepscope.features.repair.repairing import KEEP
from stepscope.features.repair.result import Repair
from stepscope.features.repair.shipping import Order, repair_now
from stepscope.features.repair.wording import as_text, rows_of

__all__ = ["KEEP", "Order", "Repair", "as_text", "repair_now", "rows_of"]
