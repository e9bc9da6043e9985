name: track

on:
  schedule:
    - cron: "47 4 * * 1"
  workflow_dispatch:

permissions:
  actions: read
  contents: read

jobs:
  track:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      # The last run's results, to say what has changed. An artifact outlives a cache.
      - id: earlier
        run: |
          # A run that was cancelled has stored nothing, so go back to the last one that has.
          runs=$(gh run list --workflow track.yml --status completed --limit 50 --json databaseId --jq '.[].databaseId')
          for run in $runs; do
            if gh run download "$run" --name tracks --dir tracks; then exit 0; fi
          done
          echo "No earlier run was found."
        env:
          GH_TOKEN: ${{ github.token }}
      - id: track
        run: stopgap track --out tracks
      - id: summary
        if: ${{ !cancelled() }}
        run: stopgap report tracks --markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: tracks
          path: tracks
