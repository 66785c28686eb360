from downriver.cli.terminal import counted, plain, show, warn
from downriver.model.reports import Copied


def show_copied(copied: Copied, *, is_moved: bool) -> None:
    what = f"{counted(copied.events, 'event')}, and all that is kept beside them"
    show(plain(f"{'Moved' if is_moved else 'Copied'} {what}, to {copied.store}."))
    if is_moved:
        show("The old store refuses all use. Point servers, jobs and settings at the new one.")
    else:
        show("Later writes are not copied. To move a store, use --move.")


def warn_of_copy(copied: Copied) -> None:
    missed = {"event": copied.missed_events, "recorded action": copied.missed_actions}
    for noun, number in missed.items():
        if number:
            warn(f"The copy lacks what came while it was made: {counted(number, noun)}.")
    if copied.suspended_tokens:
        warn(
            f"These tokens are suspended in the copy: {', '.join(copied.suspended_tokens)}. Before "
            "you serve it, `downriver tokens resume` those that have not been revoked since."
        )
