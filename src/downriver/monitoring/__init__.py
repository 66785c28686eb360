"""Behavioural profiles: what each run did, folded into its job's history."""
