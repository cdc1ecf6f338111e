name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # every Monday, since a new release of a library can break a lesson
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Colab's versions
            python: "3.13"
            make: test test-bf16 test-install CONSTRAINTS=.ci/colab-tpu.txt
          - name: Colab's old versions
            python: "3.13"
            make: test CONSTRAINTS=.ci/colab-tpu-old.txt
          - name: Python 3.11
            python: "3.11"
            make: test lint test-site test-real
          - name: The newest JAX
            python: "3.13"
            make: test test-install
    env:
      # PyTorch's build for the CPU, which is gigabytes smaller.
      PIP_EXTRA_INDEX_URL: ${{ matrix.python == '3.11' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make --keep-going ${{ matrix.make }}
      - name: Versions
        if: always()
        run: .venv/bin/python -m helpers env

  colab-gpu:
    name: The JAX of Colab's GPU and CPU runtimes
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make test CONSTRAINTS=.ci/colab-gpu.txt

  laptop:
    name: The lessons learn, at size laptop (${{ matrix.edition }})
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        edition: [en, zh-TW]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make test-laptop EDITION=${{ matrix.edition }} CONSTRAINTS=.ci/colab-tpu.txt
