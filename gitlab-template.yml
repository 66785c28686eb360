# Shows what a merge request would break, in one comment. See docs/pull-requests.md.
.downriver:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  # So that two runs do not each begin a comment.
  resource_group: downriver-$CI_MERGE_REQUEST_IID
  variables:
    GIT_DEPTH: "0"
    IMPACT_PATH: .
    IMPACT_BEFORE: ""
    IMPACT_FAIL_ON: fails
    IMPACT_ARGUMENTS: ""
  script:
    - |
      if ! command -v downriver >/dev/null; then
        pip install --quiet "${IMPACT_PACKAGE:?set it to the git URL or the wheel of Downriver}"
      fi
    - |
      set -f
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      downriver impact --pull-request --diff "${IMPACT_BEFORE:-$base}" \
        ${IMPACT_FAIL_ON:+--fail-on "$IMPACT_FAIL_ON"} $IMPACT_ARGUMENTS -- "$IMPACT_PATH"
