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
