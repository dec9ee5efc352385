"""Run gleason from a fresh clone. Sets up `.venv` on first use, with nothing but Python 3.11 or later.

python3 run.py demo       any gleason command
python3 run.py test       linters, type check and tests; further arguments go to pytest
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
NEEDED_FOR = {
    "train": ["train", "study", "convert", "fetch", "--encoder"],
    "cluster": ["--cluster"],
    "dicom": ["dicom"],
}
JAVASCRIPT_CHECK = ["--yes", "@biomejs/biome@2.6.12", "ci", "--error-on-warnings"]


def install(extras: str) -> None:
    """Install the package, unless that was done since `pyproject.toml` last changed."""
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamp = ENVIRONMENT / f"installed-{extras or 'base'}-{version}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True)
    target = f".[{extras}]" if extras else "."
    subprocess.run([PROGRAMS / "python", "-m", "pip", "install", "--quiet", "-e", target], cwd=ROOT, check=True)
    stamp.touch()


def extras_for(arguments: list[str]) -> str:
    extras = [extra for extra, words in NEEDED_FOR.items() if set(words) & set(arguments)]
    return ",".join(extras)


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["test"]:
        install("test")
        if npx := shutil.which("npx"):
            subprocess.run([npx, *JAVASCRIPT_CHECK], cwd=ROOT, check=True)
        else:
            print("The viewer's JavaScript is not linted: that needs Node.js.", file=sys.stderr)
        for limit in ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
            os.environ.setdefault(limit, "1")  # or the two processes' threads fight over the same cores
        for program, *options in (*CHECKS, ["pytest", "-n", "2", "--dist", "worksteal", *arguments[1:]]):
            subprocess.run([PROGRAMS / program, *options], cwd=ROOT, check=True)
    else:
        install(extras_for(arguments))
        subprocess.run([PROGRAMS / "gleason", *arguments], check=True)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python would be given
        sys.exit("gleason needs Python 3.11 or later")
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
