name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: make lint
      - run: make smoke
      - run: scripts/check_wheel.sh
      - run: make test
      - run: .venv/bin/python -m pytest -q tests/training/test_golden.py tests/fast/test_layers.py
        env:
          ONEDNN_MAX_CPU_ISA: AVX2
