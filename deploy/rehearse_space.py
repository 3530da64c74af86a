"""Do to a folder what a Hugging Face Space does, on this machine, and then use it as a client would.

    python -m deploy.rehearse_space FOLDER [--wheels DIR] [--python PYTHON]

FOLDER is this repository, or one that `stepscope space --out` wrote. With --wheels, that folder's wheels stand in
for the extra indexes in requirements.txt. Run as root, it starts the app as user 1000, as a Space does; that
user must be able to run PYTHON.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import yaml

from scripts.launching import free_port

USER = 1000
_COLOURS = "red|yellow|green|blue|indigo|purple|pink|gray"
# The keys that we use, as the Hub's "Spaces Configuration Reference" defines them.
_TEXT = {
    "title": r".+",
    "emoji": r"[^\x00-\x7f]+",
    "colorFrom": _COLOURS,
    "colorTo": _COLOURS,
    "sdk": "gradio|docker|static",
    "sdk_version": r"\d+\.\d+\.\d+",
    "python_version": r"3\.\d+(\.\d+)?",  # unquoted, 3.10 would be the number 3.1
    "app_file": r".+",
    "short_description": r".{1,60}",
    "header": "mini|default",
    "license": r"[\w.-]+",
}
_OTHERS = {"pinned": bool, "fullWidth": bool, "models": list, "tags": list}


def front_matter(folder: Path) -> dict[str, Any]:
    """The README's settings. Whatever the Hub would refuse is a ValueError."""
    found = re.match(r"---\n(.*?)\n---\n", (folder / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    front = dict(yaml.safe_load(found[1])) if found else {}
    needed = ["sdk", "app_file"]
    if front.get("sdk") == "gradio":
        needed += ["sdk_version", "python_version"]
    missing = [key for key in needed if key not in front]
    if missing:
        raise ValueError(f"The README's front matter lacks {', '.join(missing)}.")
    for key, value in front.items():
        is_text = key in _TEXT and isinstance(value, str) and re.fullmatch(_TEXT[key], value)
        if not (is_text or isinstance(value, _OTHERS.get(key, ()))):
            raise ValueError(f"The Hub's reference does not allow {key}: {value!r}.")
    if not (folder / front["app_file"]).is_file():
        raise ValueError(f"The app_file {front['app_file']} is not there.")
    return front


def variables(home: Path, port: int) -> dict[str, str]:
    """What a Space sets, less /data, which it has only with a bucket."""
    return {
        "HOME": str(home),
        "SYSTEM": "spaces",
        "SPACE_ID": "owner/rehearsal",
        "SPACE_AUTHOR_NAME": "owner",
        "SPACE_REPO_NAME": "rehearsal",
        "CPU_CORES": "2",
        "MEMORY": "16Gi",
        "GRADIO_SSR_MODE": "true",
        "GRADIO_SERVER_PORT": str(port),  # 7860 there
        "PYTHONUNBUFFERED": "1",
    }


def use(url: str) -> dict[str, Any]:
    """Run the first two checkpoints that are here, through gradio_client and through /v1."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    from gradio_client import Client

    client = Client(url, verbose=False, analytics_enabled=False)
    models = [model["id"] for model in client.predict(api_name="/models") if model["downloaded"]][:2]
    results = client.predict(models, "The", max_tokens=12, temperature=0, api_name="/compare")["results"]
    client.close()
    errors = [result["error"] for result in results if result["error"]]
    if errors:
        raise RuntimeError(f"/compare failed: {errors}")
    with httpx.Client(base_url=url, timeout=600) as http:
        http.get("/page/view.js").raise_for_status()
        if "stepscope" not in http.get("/").raise_for_status().text:
            raise RuntimeError("The page is not Stepscope's.")
        ask = {"model": models[0], "prompt": "The", "max_tokens": 12, "temperature": 0}
        reply = http.post("/v1/completions", json=ask).raise_for_status().json()
    return {
        "gradio_client": {result["model"]: result["text"] for result in results},
        "v1": {reply["model"]: reply["choices"][0]["text"]},
        "runtime": reply["telemetry"]["runtime"],
    }


def run_as_space(python: Path, app: Path, home: Path, user: int | None, **more: str) -> dict[str, Any]:
    """Start `python app.py` with nothing of our environment, use it, and stop it as a Space does."""
    port, began = free_port(), time.monotonic()
    url = f"http://127.0.0.1:{port}"
    environment = {"PATH": f"{python.parent}{os.pathsep}{os.defpath}"} | variables(home, port) | more
    groups = None if user is None else list[int]()
    process = subprocess.Popen(
        [python, app.name], cwd=app.parent, env=environment, user=user, group=user, extra_groups=groups
    )
    try:
        while process.poll() is None and time.monotonic() < began + 300:
            with suppress(httpx.TransportError):
                httpx.get(f"{url}/health", timeout=60).raise_for_status()
                break
            time.sleep(0.05)
        else:
            raise RuntimeError("The app did not start.")
        outcome = use(url)
        process.terminate()
        return outcome | {"exit_status": process.wait(30)}
    finally:
        process.kill()


def install(folder: Path, front: dict[str, Any], scratch: Path, python: str, wheels: Path | None) -> Path:
    """A new environment, filled from requirements.txt alone: the code is not there yet."""
    subprocess.run([python, "-m", "venv", "--without-pip", scratch / "venv"], check=True)
    inside = scratch / "venv" / "bin" / "python"
    found = subprocess.run([inside, "-V"], capture_output=True, text=True, check=True).stdout.split()[1]
    if found.split(".")[:2] != front["python_version"].split(".")[:2]:
        raise ValueError(f"The Space asks for Python {front['python_version']}, not {found}. Use --python.")
    lines = (folder / "requirements.txt").read_text(encoding="utf-8").splitlines()
    if wheels:
        lines = [
            f"--find-links {wheels.absolute()}",
            *(x for x in lines if not x.startswith("--extra-index")),
        ]
    (scratch / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")
    beside = [f"gradio[oauth,mcp]=={front['sdk_version']}", "spaces"]  # a Space adds these itself
    pip = [sys.executable, "-m", "pip", "--python", str(inside), "install", "--quiet", "--no-compile"]
    subprocess.run(
        [*pip, "--only-binary", ":all:", "-r", "requirements.txt", *beside], cwd=scratch, check=True
    )
    return inside


def copy_code(folder: Path, target: Path) -> None:
    """Copy a folder, or of a repository only what is committed."""
    if (folder / ".git").exists():
        target.mkdir()
        archive = subprocess.run(["git", "archive", "HEAD"], cwd=folder, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], cwd=target, input=archive.stdout, check=True)
    else:
        shutil.copytree(folder, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wheels", type=Path)
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    front = front_matter(arguments.folder)
    user = USER if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="rehearsal-") as name:
        scratch, home = Path(name), Path(name, "home")
        scratch.chmod(0o755)
        python = install(arguments.folder, front, scratch, arguments.python, arguments.wheels)
        home.mkdir()
        copy_code(arguments.folder, home / "app")
        if user:
            for path in (home, *home.rglob("*")):
                os.chown(path, user, user, follow_symlinks=False)
        outcome = run_as_space(python, home / "app" / front["app_file"], home, user)
    print(json.dumps(outcome | {"user": user or os.geteuid()}))
    sys.exit(outcome["exit_status"])


if __name__ == "__main__":
    main()
