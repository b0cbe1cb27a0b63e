name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1" # a second copy of torch's CUDA wheels would crowd the runner's disk
      - run: make test-system
      - run: sudo apt-get update && sudo apt-get install --yes slurm-wlm munge && sudo make test-cluster

  laptop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make train ARGS="trainer=cpu" # a hosted Mac offers MPS, but has no memory for it
      - run: make test ARGS="tests/models tests/optim tests/metrics tests/inference" # the rest need Linux's signals
