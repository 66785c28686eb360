"""Runs an unchanged program, and turns what it did into events."""
