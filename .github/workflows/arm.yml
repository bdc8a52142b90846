name: Arm Linux

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  arm:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make setup
      - name: Test the kernels
        run: .venv/bin/pytest -n 2 tests/kernels
      - name: Check and race the zoo
        run: .venv/bin/python -m benchmarks.zoo --json zoo.json | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: zoo-arm-linux
          path: zoo.json
