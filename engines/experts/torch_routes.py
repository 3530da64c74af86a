from engines.runtimes.torch_runtime import TorchRuntime
from engines.spec import Facts


def watch(runtime: TorchRuntime, facts: Facts) -> None:
    pass
