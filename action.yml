name: Downriver
description: Show what a pull request would break in a dbt project or a folder of SQL, in one comment.

inputs:
  path:
    description: The new version. A dbt project, a compiled manifest or a folder of SQL.
    default: .
  before:
    description: The old version. By default, where the pull request left its base branch.
    default: origin/${{ github.base_ref }}...
  fail-on:
    description: What blocks the pull request. `fails`, `changes`, or nothing if empty.
    default: fails
  arguments:
    description: More flags of `downriver impact`, separated by spaces or lines.
    default: ""
  extras:
    description: Extras to install, such as `postgres`.
    default: ""
  token:
    description: A token that may write to pull requests.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Install Downriver, unless the job has it
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: |
        if ! command -v downriver >/dev/null; then
          python3 -m venv "$RUNNER_TEMP/downriver"
          "$RUNNER_TEMP/downriver/bin/pip" install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        fi
    - name: Check the change
      shell: bash
      env:
        AFTER: ${{ inputs.path }}
        BEFORE: ${{ inputs.before }}
        FAIL_ON: ${{ inputs.fail-on }}
        ARGUMENTS: ${{ inputs.arguments }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        set -o noglob
        PATH="$PATH:$RUNNER_TEMP/downriver/bin"
        downriver impact --pull-request --markdown --diff "$BEFORE" ${FAIL_ON:+--fail-on "$FAIL_ON"} \
          $ARGUMENTS -- "$AFTER" >>"$GITHUB_STEP_SUMMARY"
