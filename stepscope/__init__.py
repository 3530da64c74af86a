"""See what training changed: language-model checkpoints side by side.

    with stepscope.open("./out") as run:
        print(run.review())

Importing this starts nothing, and imports nothing else.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from engines.errors import UserError
    from stepscope.python.run import Run, open

__all__ = ["Run", "UserError", "open"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'stepscope' has no attribute {name!r}")
    from stepscope.python import run

    return getattr(run, name)
