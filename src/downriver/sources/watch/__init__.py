"""Running an unchanged program, and turning what it did into events."""
