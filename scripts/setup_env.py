"""Make .venv and install the checkout into it: setup_env.py [EXTRA].

A torch that this Python already has is used where it fits, which saves gigabytes of download.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("wdro-bench needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")

CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENT = CHECKOUT / ".venv"


def release(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


def torch_at_hand() -> metadata.Distribution | None:
    oldest = (CHECKOUT / "pyproject.toml").read_text().partition('"torch>=')[2]
    found = next(iter(metadata.distributions(name="torch")), None)
    return found if found and release(found.version) >= release(oldest) else None


def main() -> None:
    wanted = [f"{CHECKOUT}[{sys.argv[1]}]" if sys.argv[1:] else str(CHECKOUT)]
    # Colab and Debian leave ensurepip out. This Python's own pip then installs into .venv.
    own_pip, python = bool(find_spec("ensurepip")), str(ENVIRONMENT / "bin" / "python")
    if not own_pip and not find_spec("pip"):
        sys.exit(f"{sys.executable} has no pip. On Debian or Ubuntu: apt install python3-venv")
    pip = [python, "-m", "pip"] if own_pip else [sys.executable, "-m", "pip", "--python", python]
    if not ENVIRONMENT.exists():
        try:
            venv.create(ENVIRONMENT, with_pip=own_pip, symlinks=True)
        except BaseException:
            # The next try would take what is left for done.
            shutil.rmtree(ENVIRONMENT, ignore_errors=True)
            raise
        if torch := torch_at_hand():
            print(f"Using the installed torch {torch.version}", flush=True)
            # Unlike --system-site-packages, this also works from inside another environment.
            packages = sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)})
            Path(packages, "torch-at-hand.pth").write_text(f"{torch.locate_file('')}\n")
            wanted.append(f"torch=={torch.version}")
    print("Installing into .venv", flush=True)
    install = "install", "--no-warn-conflicts", "--quiet", "--editable"
    sys.exit(subprocess.call([*pip, *install, *wanted]))


if __name__ == "__main__":
    main()
