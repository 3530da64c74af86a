"""What this machine can run a model on. It imports neither torch nor llama.cpp, so the web process may ask.

Which runtime and precision then suit a model is the business of `precision_plan.py`.
"""

from engines.devices.builds import worker_variables
from engines.devices.finding import find, on_zero_gpu
from engines.devices.hardware import Device, Hardware

__all__ = ["Device", "Hardware", "find", "on_zero_gpu", "worker_variables"]
