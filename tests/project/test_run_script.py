"""./run's first steps, with a folder of stand-ins for the makers' index and for PyPI."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pip
import pytest

from scripts.launching import ROOT

VERSION = re.search(r"llama-cpp-python==(\S+)", (ROOT / "requirements.txt").read_text())[1]
NAME = f"llama_cpp_python-{VERSION}"
WHEEL = f"{NAME}-py3-none-any.whl"
BACKEND = f"""import shutil
def build_wheel(folder, *_, **__):
    shutil.copy("{WHEEL}", folder)
    return "{WHEEL}"
"""


def wheel(folder, code):
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "llama_cpp.py": f"{code}\ndef llama_backend_init(): pass\n",
        f"{NAME}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {VERSION}\n",
        f"{NAME}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{NAME}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / WHEEL, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    (folder / "index.html").write_text(f'<a href="{WHEEL}">{WHEEL}</a>')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theirs", "cuda", "native", "got"),
    [
        ("origin = 'wheel'", "", "", "wheel"),
        ("raise OSError('no such libc')", "", "", "built"),
        ("origin = 'wheel'", "", "1", "built"),
        ("origin = 'wheel'", "12", "", "cuda wheel"),
    ],
)
def test_the_makers_wheel_goes_first_unless_it_does_not_load_or_a_build_is_asked_for(
    tmp_path, theirs, cuda, native, got
):
    for kind in ("cpu", "metal"):
        wheel(tmp_path / f"makers/{kind}/llama-cpp-python", theirs)
    # Like the real one, it loads only where it is shown torch's CUDA libraries.
    needs_libraries = "import os; assert 'nvidia/' in os.environ['LD_LIBRARY_PATH']"
    wheel(tmp_path / "makers/cu124/llama-cpp-python", f"{needs_libraries}; origin = 'cuda wheel'")
    wheel(source := tmp_path / NAME, "origin = 'built'")
    (source / "backend.py").write_text(BACKEND)
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (pypi := tmp_path / "pypi/llama-cpp-python").mkdir(parents=True)
    with tarfile.open(pypi / f"{NAME}.tar.gz", "w:gz") as archive:
        archive.add(source, NAME)
    (pypi / "index.html").write_text(f'<a href="{NAME}.tar.gz">{NAME}.tar.gz</a>')
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/pip").symlink_to(pip.__path__[0])
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": tmp_path / "tools", "PIP_CONFIG_FILE": os.devnull}
    env |= {
        "PIP_INDEX_URL": pypi.parent.as_uri(),
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    env |= {"STEPSCOPE_LLAMA_INDEX": (tmp_path / "makers").as_uri() + "/{kind}", "STEPSCOPE_NATIVE": native}
    script = f"""source {ROOT}/run; venv=venv python=venv/bin/python; cuda={cuda}; install_llama
        LD_LIBRARY_PATH=nvidia/ $python -c 'import llama_cpp; print(llama_cpp.origin)'"""
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env, text=True).strip() == got


@pytest.mark.parametrize(
    ("driver", "capability", "wanted"),
    [
        ("13.0", "8.9", "13"),
        ("13.2", "12.0", "13"),
        ("12.4", "9.0", "12"),
        ("13.0", "7.0", "12"),
        ("11.8", "7.5", ""),
    ],
)
def test_the_builds_suit_both_the_driver_and_the_card(tmp_path, driver, capability, wanted):
    header = f"| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: {driver}     |"
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\n[ $# = 2 ] && echo {capability} || echo "{header}"\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    said = subprocess.check_output(["bash", "-c", f"source {ROOT}/run; cuda_wanted"], env=env, text=True)
    assert said.strip() == wanted


@pytest.mark.parametrize(
    ("systems_build", "named", "chosen"),
    [
        ("true", "", "/usr/bin/true"),
        ("false", "", "./python"),  # it cannot make a venv, as on Debian without python3-venv
        ("python3.999", "", "./python"),
        ("true", "./python", "./python"),
    ],
)
def test_the_systems_build_of_python_is_taken_if_it_serves_and_none_was_named(
    tmp_path, systems_build, named, chosen
):
    (tmp_path / "python").write_text(f"#!/bin/sh\necho {systems_build}\n")
    (tmp_path / "python").chmod(0o755)
    command = ["bash", "-c", f"source {ROOT}/run; quickest_build ./python"]
    env = {"PATH": os.environ["PATH"], "PYTHON": named}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip() == chosen


@pytest.mark.parametrize(
    ("system", "machine", "words"),
    [("Darwin", "x86_64", "Intel Mac"), ("MINGW64_NT", "x86_64", "WSL"), ("Linux", "armv7l", "armv7l")],
)
def test_a_system_with_no_torch_is_told_before_anything_is_installed(tmp_path, system, machine, words):
    for name in ("run", "pyproject.toml", "requirements.txt"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    (tmp_path / "uname").write_text(f'#!/bin/sh\n[ "$1" = -m ] && echo {machine} || echo {system}\n')
    (tmp_path / "uname").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", tmp_path / "run"], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and words in done.stderr and not (tmp_path / ".venv").exists()
