"""What the detectors of new things share."""

from collections.abc import Callable, Collection

from downriver.anomalies.detector import LEARNING, Evidence, Opinion
from downriver.model.findings import AnomalyKind, Finding
from downriver.profiles.norms import Norms
from downriver.profiles.norms.repertoire import Repertoire

# Long enough for what is done once a quarter.
MEMORY_DAYS = 100
NEWS_DISTANCE = 1.2
FOLLOW_THE_DATA = (AnomalyKind.NEW_FUNCTION, AnomalyKind.TYPE_USAGE)
RUNS_TO_MEET_EVERY_BRANCH = 14


def is_still_learning(run: Evidence, known: Repertoire) -> bool:
    """SQL shows all its branches at once. A program shows only those that its data takes."""
    is_short = known.runs < RUNS_TO_MEET_EVERY_BRANCH
    return is_short and (known.is_learning or not run.behaviour.fingerprint)


def opinion_on_news(
    run: Evidence,
    norms: Norms,
    kind: AnomalyKind,
    items: Collection[str],
    describe: Callable[[list[str]], Finding | None],
    memory_days: float = MEMORY_DAYS,
) -> Opinion:
    """`describe` is given the items that are news, and may find that they do not matter."""
    known = norms.repertoire(kind)
    is_learning = is_still_learning(run, known) if kind in FOLLOW_THE_DATA else known.is_learning
    # A lost column or a stray write is no less a fault for having happened before.
    rhythms = kind is AnomalyKind.TYPE_USAGE
    news = [] if is_learning else known.news(items, run.time, memory_days, rhythms=rhythms)
    finding = describe(news) if news else None
    expected = run.announces(kind)
    reported = news if finding else ()
    known.learn(items, run.time, reported, expected=expected, partial=not run.completed)
    if finding:
        return Opinion(
            NEWS_DISTANCE, finding, begins=True, troubled=True, announced=run.is_released
        )
    if is_learning:
        return LEARNING
    return Opinion(troubled=known.is_troubled, settled=known.has_settled)
