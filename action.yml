name: mlx-lm upgrade check
description: On a pull request that moves mlx-lm, mlx or what they require, say what breaks, which patches can go, and whether your models answer the same and as fast.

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
    # The runner's own Python may be too old. Later steps of the job keep theirs.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/stopgap"
        "$RUNNER_TEMP/stopgap/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: upgrade
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ github.event.pull_request.base.sha }}
        PR_HEAD: ${{ github.event.pull_request.head.sha }}
        OPTIONS: ${{ inputs.options }}
      run: |
        # base.sha can lag behind the branch that GitHub merged into, which is the first parent.
        # The parents are read from the commit itself, as a shallow clone hides them.
        read -r first second <<<"$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | xargs)"
        if [ -n "$second" ] && [ "$(git rev-parse HEAD)" != "$PR_HEAD" ]; then BASE=$first; fi
        git cat-file -e "$BASE" 2>/dev/null || git fetch --quiet --depth=1 origin "$BASE"
        read -rd '' -a options <<<"$OPTIONS" || true  # Every line. At the end, read returns 1.
        PATH="$RUNNER_TEMP/stopgap/bin:$PATH"
        stopgap upgrade --base "$BASE" "${options[@]}" | tee -a "$GITHUB_STEP_SUMMARY"
