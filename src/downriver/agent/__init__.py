"""The agent, which runs inside a watched job's interpreter.

It supports Python 3.9 or later, and imports only the standard library. `boot/sitecustomize.py`
loads this package under another name, so its imports are all relative.
"""
