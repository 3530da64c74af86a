"""Check that lm-evaluation-harness gets the same scores through /v1/completions as with transformers itself.

    pip install "lm_eval[api]"     # best in an environment of its own: it moves other packages' versions
    python -m benchmarks.harness [MODEL] [--precision float32] [--lm-eval PATH]

Three local tasks cover its three kinds of request. It exits 1 if the back ends disagree.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx
import yaml

from scripts.launching import App
from scripts.llama_tools import hub_folder

# Written for this check by a model. The first choice is the right one.
QUESTIONS = [
    ("The capital of France is", ["Paris", "Berlin", "a kind of cheese"]),
    ("Water freezes at zero degrees", ["Celsius", "of separation", "naïvely"]),
    ("Romeo and", ["Juliet", "Hamlet", "東京"]),
    ("One, two, three,", ["four", "seven", "banana"]),
    ("The opposite of hot is", ["cold", "warm", "green"]),
    ("A week has seven", ["days", "months", "legs"]),
    ("She poured the tea into a", ["cup", "shoe", "Tuesday"]),
    ("Thank you very", ["much.\n", "little.\n", "quickly.\n"]),
]
TASKS: dict[str, dict[str, Any]] = {
    "choice": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
    "writing": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8, "do_sample": False},
    },
}
METRICS = {"choice": "acc", "rolling": "bits_per_byte", "writing": "exact_match"}


def write_tasks(folder: Path) -> None:
    rows = [json.dumps({"text": text, "choices": choices}) for text, choices in QUESTIONS]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    for name, task in TASKS.items():
        common = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
            "test_split": "test",
            "doc_to_text": "text",
            "metric_list": [{"metric": METRICS[name]}],
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(common | task))


def evaluate(program: str, folder: Path, back_end: str, settings: str) -> tuple[dict[str, float], list[Any]]:
    """Return each task's score, and every single response."""
    out = folder / back_end
    command = [program, "--model", back_end, "--model_args", settings, "--tasks", ",".join(TASKS)]
    command += [
        "--include_path",
        str(folder),
        "--output_path",
        str(out),
        "--log_samples",
        "--batch_size",
        "6",
    ]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    done = subprocess.run(
        [*command, "--device", "cpu"], env=os.environ | offline, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"lm-eval failed with {back_end}:\n{done.stderr[-3000:]}")
    results = json.loads(next(out.rglob("results_*.json")).read_bytes())["results"]
    samples = [json.loads(line) for file in sorted(out.rglob("samples_*")) for line in file.open()]
    scores = {name: results[name][f"{metric},none"] for name, metric in METRICS.items()}
    return scores, [value for sample in samples for value in _flat(sample["resps"])]


def _flat(value: Any) -> list[Any]:
    return [leaf for part in value for leaf in _flat(part)] if isinstance(value, list) else [value]


def _gap(ours: Any, theirs: Any) -> float:
    try:
        return abs(float(ours) - float(theirs))
    except ValueError:  # text, or whether a choice was the greedy one
        return 0 if ours == theirs else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precision", default="float32", choices=["float32", "float16"])
    parser.add_argument("--lm-eval", default="lm_eval")
    arguments = parser.parse_args()
    model = Path(arguments.model) if Path(arguments.model).is_dir() else hub_folder(arguments.model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tasks(folder)
        with App(model, "--precision", arguments.precision, env={"STEPSCOPE_HOME": folder / "home"}) as app:
            name = httpx.get(f"{app.url}/models").json()[0]["id"]  # a source comes before the registry
            served = f"model={name},base_url={app.url}/v1/completions,tokenizer={model}"
            ours, our_responses = evaluate(arguments.lm_eval, folder, "local-completions", served)
        theirs, their_responses = evaluate(
            arguments.lm_eval, folder, "hf", f"pretrained={model},dtype=float32"
        )
    worst = max(_gap(*pair) for pair in zip(our_responses, their_responses, strict=True))
    print(
        json.dumps(
            {"local-completions": ours, "hf": theirs, "values": len(our_responses), "largest_gap": worst}
        )
    )
    sys.exit(worst > (1e-3 if arguments.precision == "float32" else 0.1))


if __name__ == "__main__":
    main()
