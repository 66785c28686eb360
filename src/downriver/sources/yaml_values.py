"""Read users' YAML as plain values."""

import yaml

MAX_DEPTH = 100


def decode_yaml(text: str) -> object:
    """Give every scalar as text, and ignore tags. Raises `ValueError` with the line and cause."""
    try:
        depth = 0
        # The quick loader recurses in C, where too deep a document would end the process.
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        return yaml.load(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(
            " ".join(str(error).replace('in "<unicode string>", ', "").split())
        ) from None
