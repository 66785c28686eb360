"""Find the condition or item around each value, such as `lower ( email ) = ?`, without parsing."""

from collections.abc import Iterator, Sequence

from downriver.sql.text.tokens import VALUES, Kind, Token, words

MAX_WORDS = 60

_BOUNDARIES = words(
    """; AND BY CASE ELSE END FROM HAVING JOIN LIMIT OFFSET ON OR QUALIFY RETURNING SELECT SET THEN
    UNION WHEN WHERE"""
)


def conditions(tokens: Sequence[Token]) -> Iterator[tuple[Token, str]]:
    """Each literal and bind, with the words around it. The tokens hold no comments."""
    subject = ""
    for opener, part in _parts(tokens):
        text = _spelled(part)
        if opener == "CASE":
            subject = f"{text} =" if part else ""
        elif opener == "WHEN":
            text = f"{subject} {text}"
        elif opener in ("LIMIT", "OFFSET"):
            text = f"{opener} {text}"
        if _has_number_in_groups(part):
            text = "card = ?"
        yield from ((token, text) for token in part if token.kind in VALUES)


def _has_number_in_groups(part: Sequence[Token]) -> bool:
    """A card's or a phone's number that lacks its quotes reads as several small ones."""
    kinds = "".join("n" if t.kind is Kind.NUMBER else "x" for t in part if t.word != "-")
    return "nnn" in kinds


def _parts(tokens: Sequence[Token]) -> Iterator[tuple[str, list[Token]]]:
    """Each with the word before it. Within brackets that a part opens, commas do not end it."""
    opener, depth, awaits_and = "", 0, False
    part: list[Token] = []
    for token in tokens:
        word = token.word
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if word == "AND" and awaits_and:
            awaits_and = False
        elif word in _BOUNDARIES or (word == "," and depth <= 0):
            yield opener, part
            opener, part, depth, awaits_and = word, [], 0, False
        else:
            awaits_and = awaits_and or word == "BETWEEN"
            part.append(token)
    yield opener, part


def _spelled(part: Sequence[Token]) -> str:
    """A list of values is as one, so that the words after a long one still count."""
    spelled: list[str] = []
    is_type = False
    for token in part:
        word = "?" if token.kind in VALUES else token.text.strip('"`[]') or token.text
        is_repeat = word in ("?", ",") and word in spelled[-2:]
        is_sign = word == "-" and spelled[-1:] in ([], ["("], [","], ["="])
        if not (is_repeat or is_sign or is_type or token.kind is Kind.TEMPLATE):
            spelled.append(word)
        is_type = token.word == "::"
    half = MAX_WORDS // 2
    return " ".join(spelled if len(spelled) <= MAX_WORDS else spelled[:half] + spelled[-half:])
