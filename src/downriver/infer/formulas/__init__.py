"""Families of formulas, each of which proposes some from a sample of aligned rows."""
