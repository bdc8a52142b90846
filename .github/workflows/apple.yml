name: Apple silicon

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  apple:
    runs-on: macos-15
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test
      - name: Benchmark the CPU
        run: .venv/bin/python -m benchmarks.whole_models resnet18 minilm --budget 5m | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      # A virtual machine lists a paravirtual Metal device, whose timings are not those of a GPU.
      - name: Look for a real GPU
        id: metal
        run: |
          if [ "$(sysctl -n kern.hv_vmm_present)" = 0 ] &&
            .venv/bin/iree-run-module --list_devices=metal | grep -q '^metal://'; then
            echo present=true >> "$GITHUB_OUTPUT"
          else
            echo "This runner has no real GPU, so none was benchmarked." >> "$GITHUB_STEP_SUMMARY"
          fi
      - name: Benchmark the GPU
        if: steps.metal.outputs.present == 'true'
        run: .venv/bin/tiletune tune --target apple-m1-gpu .cache/models/resnet18.onnx --budget 10m | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - name: Check and race the zoo
        run: .venv/bin/python -m benchmarks.zoo --json zoo.json | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: zoo-apple
          path: zoo.json
