"""Time a real server as its client sees it, beside transformers and llama.cpp.

python -m benchmarks.speed [--only decode ...] [--model gpt2] [--rounds 5]

Run it on a quiet Linux machine. The first run builds llama-server, which needs cmake and a compiler.
"""

import argparse
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import httpx
import yaml
from gradio_client import Client

from benchmarks.speed import measures
from scripts import llama_tools
from scripts.launching import App
from stepscope.pool.scheduling import cgroups

MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
GROUPS = {
    f.__name__: f
    for f in (measures.decode, measures.sharing, measures.reuse, measures.switching, measures.memory)
}


def hardware() -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0].strip("\t: ")
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("llama-cpp-python", "torch", "transformers", "gradio")
    )
    return f"{processor}, {cgroups.cores()} cores, {cgroups.memory() / 1e9:.0f} GB; {packages}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--home", type=Path, help="Keep the conversions and their checks here between runs.")
    arguments = parser.parse_args()
    llama_tools.native_server()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch, httpx.Client(timeout=600) as http:
        # As completers they write to the length that is asked. Messages still get a template.
        entries = [
            {"id": name, "source": str(llama_tools.hub_folder(repo)), "kind": "completer"}
            for name, repo in MODELS.items()
        ]
        entries[1]["template"] = "chatml"
        registry = Path(scratch, "registry.yaml")
        registry.write_text(yaml.safe_dump({"version": 1, "runs": [{"id": "bench", "checkpoints": entries}]}))
        with App("--registry", registry, env={"STEPSCOPE_HOME": arguments.home or scratch}) as app:
            gradio = Client(app.url, verbose=False)
            for name in MODELS:
                gradio.predict(name, api_name="/load")
            while any(resident["check"] == "being checked" for resident in app.status()["resident"]):
                time.sleep(0.5)
            time.sleep(2)  # for the spare worker
            for name in arguments.model:
                print(f"\n{MODELS[name]}: medians of {arguments.rounds} rounds (least to most)", flush=True)
                (other,) = MODELS.keys() - {name}
                bench = measures.Bench(
                    app,
                    Path(scratch),
                    gradio,
                    http,
                    name,
                    other,
                    MODELS[name],
                    cgroups.cores(),
                    arguments.rounds,
                )
                for group in arguments.only:
                    GROUPS[group](bench)


if __name__ == "__main__":
    main()
