"""The public Python API. It wires the layers together."""
