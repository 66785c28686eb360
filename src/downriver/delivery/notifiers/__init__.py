"""The ways in which an alert reaches people."""
