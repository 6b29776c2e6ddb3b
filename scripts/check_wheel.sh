#!/usr/bin/env bash
# Builds the wheel from the last commit, and uses it in an empty folder outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "git+file://$checkout"
"$python" -m venv env
# Lends .venv's libraries, to save installing torch again, but not its link to the checkout.
"$python" -c 'import sys; print(*(p for p in sys.path if p.endswith("site-packages")), sep="\n")' \
  >"$(env/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/libraries.pth"
env/bin/python -m pip install --quiet --no-deps --ignore-installed dist/*.whl

mkdir empty
cd empty
../env/bin/wdro-bench sweep experiment=smoke seed=1
../env/bin/python -m wdro_bench report
test -s runs/report/report.html
