"""Print, as JSON, what torch makes of the first GPU that it can see. `finding.py` runs this as a script.

It starts no kernel, so it also answers while a trainer holds all of the GPU's memory.
"""

import json
import sys

import torch


def main() -> None:
    try:
        torch.cuda.init()
        properties = torch.cuda.get_device_properties(0)
    except (RuntimeError, AssertionError) as error:
        sys.exit(str(error).splitlines()[0])
    found = {
        "name": properties.name,
        "uuid": f"GPU-{properties.uuid}",
        "memory": properties.total_memory,
        "capability": [properties.major, properties.minor],
        "built_for": torch.cuda.get_arch_list(),
        "shares_ram": bool(properties.is_integrated),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
