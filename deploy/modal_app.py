"""Stepscope on a Modal GPU: `modal deploy deploy/modal_app.py`. See docs/deployment.md.

STEPSCOPE_MODAL_GPU picks the card. STEPSCOPE_MODAL_FOLDER names a folder that `stepscope space --out` wrote,
to serve instead of this checkout.
"""

import os
import subprocess
import sys
from pathlib import Path

import modal

FOLDER = Path(os.environ.get("STEPSCOPE_MODAL_FOLDER") or Path(__file__).parent.parent)
GPU = os.environ.get("STEPSCOPE_MODAL_GPU", "T4")
APP, DATA, PORT = "/app", "/data", 7860
CORES, MEMORY_MB = 4, 16384
PARTS = ["app.py", "registry.yaml", "engines", "stepscope", "assets", "examples", "runs"]
IGNORED = ["*", *(f"!{part}" for part in PARTS), "**/__pycache__"]

image = (
    modal.Image.from_registry("nvidia/cuda:13.0.1-devel-ubuntu24.04", add_python="3.11")
    .entrypoint([])
    .apt_install("build-essential")
    .add_local_file(FOLDER / "requirements.txt", "/tmp/requirements.txt", copy=True)
    .run_commands(
        # Without its two CPU indexes, pip takes torch for CUDA and builds llama.cpp.
        "sed -i '/^--extra-index-url/d' /tmp/requirements.txt",
        "python -m pip install -r /tmp/requirements.txt",
        env={
            "CC": "gcc",
            "CXX": "g++",
            # The image is built on another machine than it runs on, and with no GPU: T4 to H100.
            "CMAKE_ARGS": "-DGGML_CUDA=ON -DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF "
            "-DCMAKE_CUDA_ARCHITECTURES=75;80;86;89;90",
        },
    )
    .add_local_dir(FOLDER, APP, ignore=IGNORED)
)
app = modal.App("stepscope")


@app.function(
    image=image,
    gpu=GPU,
    cpu=CORES,
    memory=MEMORY_MB,
    volumes={DATA: modal.Volume.from_name("stepscope-data", create_if_missing=True)},
    # The address is public and the GPU is billed, so a key is required. HF_TOKEN goes in the same secret.
    secrets=[modal.Secret.from_name("stepscope", required_keys=["STEPSCOPE_API_KEY"])],
    env={
        "STEPSCOPE_HOME": DATA,
        "MODELS_DIR": f"{DATA}/models",
        "STEPSCOPE_HOST": "0.0.0.0",
        "STEPSCOPE_THREADS": str(CORES),  # the container sees its host's cores and memory
        "STEPSCOPE_RAM": f"{MEMORY_MB * 3 // 4}MB",
    },
    scaledown_window=300,
    max_containers=1,  # Gradio's calls take several requests, which must meet the same process
    timeout=3600,
)
@modal.concurrent(max_inputs=200)
@modal.web_server(PORT, startup_timeout=180)
def serve() -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "app.py", "--port", str(PORT)], cwd=APP)
