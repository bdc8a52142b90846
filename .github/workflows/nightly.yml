name: Revalidate under IREE's nightly

on:
  schedule:
    # Seven hours after IREE cuts its nightly release, at 05:00 UTC.
    - cron: "0 12 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  revalidate:
    if: vars.IREE_NIGHTLY_WHEELS != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      TILETUNE_DB: nightly.db
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make setup
      # A timing holds for one processor, and runners differ from night to night.
      - name: Tune under the released compiler
        run: .venv/bin/tiletune tune examples/small_net.mlir --budget 3m
      - name: Install the nightly compiler
        env:
          WHEELS: ${{ vars.IREE_NIGHTLY_WHEELS }}
        run: .venv/bin/python -m pip install --pre --upgrade --find-links "$WHEELS" iree-base-compiler iree-base-runtime
      - run: .venv/bin/tiletune revalidate
