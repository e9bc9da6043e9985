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
          last=$(gh run list --workflow track.yml --status completed --limit 1 --json databaseId --jq '.[].databaseId')
          gh run download "$last" --name tracks --dir tracks || echo "No earlier run was found."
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
