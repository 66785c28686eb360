"""Verifies the predicted impact of a pull request by execution: `impact --diff --verify`."""
