name: scenarios

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  releases:
    runs-on: ubuntu-latest
    outputs:
      releases: ${{ steps.pinned.outputs.releases }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - id: pinned
        run: >-
          stopgap list --json
          | python -c 'import json, sys; print("releases=" + json.dumps(json.load(sys.stdin)["releases"]))'
          >> "$GITHUB_OUTPUT"

  run:
    needs: releases
    strategy:
      fail-fast: false
      matrix:
        release: ${{ fromJSON(needs.releases.outputs.releases) }}
        platform:
          - { os: ubuntu-latest, device: cpu }
          - { os: macos-latest, device: metal }
    runs-on: ${{ matrix.platform.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - id: scenarios
        run: stopgap run -t "$RELEASE" --device "$DEVICE" --fresh --out results
        env:
          RELEASE: ${{ matrix.release }}
          DEVICE: ${{ matrix.platform.device }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.release }}-${{ matrix.platform.device }}
          path: results/*.json

  summary:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          path: results
          merge-multiple: true
      - if: ${{ needs.run.result != 'success' }}
        run: echo "**Some jobs failed, so releases may be missing below.**" >> "$GITHUB_STEP_SUMMARY"
      - id: merge
        run: stopgap report results --markdown >> "$GITHUB_STEP_SUMMARY"
