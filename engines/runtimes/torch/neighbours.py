"""Keep what else a trainer's environment holds from breaking a worker, before PEFT is imported."""

import sys
from importlib.metadata import PackageNotFoundError, version

from packaging.version import Version

OLDEST_TORCHAO = Version("0.16")


def hide_old_torchao() -> None:
    """Make an old torchao look absent. PEFT 0.19 and 0.20 refuse every LoRA beside one, and Colab has that pair."""
    try:
        is_old = Version(version("torchao")) < OLDEST_TORCHAO
    except PackageNotFoundError:
        return
    if is_old:
        sys.modules.setdefault("torchao", None)  # type: ignore[arg-type]
