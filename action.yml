name: mlx-lm upgrade check
description: On a pull request that changes the mlx-lm pin, say which patches can go and what breaks.

inputs:
  working-directory:
    description: The folder of the project's pyproject.toml.
    default: .
  options:
    description: More options for `stopgap upgrade`, such as `-p my-patch`.
    default: ""

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/stopgap"
        "$RUNNER_TEMP/stopgap/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: upgrade
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ github.event.pull_request.base.sha }}
        OPTIONS: ${{ inputs.options }}
      run: |
        git cat-file -e "$BASE" 2>/dev/null || git fetch --quiet --depth=1 origin "$BASE"
        read -ra options <<<"$OPTIONS"
        PATH="$RUNNER_TEMP/stopgap/bin:$PATH"
        stopgap upgrade --base "$BASE" "${options[@]}" | tee -a "$GITHUB_STEP_SUMMARY"
