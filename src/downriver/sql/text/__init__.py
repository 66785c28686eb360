"""Read SQL as text, with no parse, so that it works on anything and in linear time."""
