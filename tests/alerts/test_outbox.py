"""Draining the outbox, on both databases, by a clock that the test moves."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from threading import Event

from downriver.delivery.dispatcher import CLAIM, Dispatcher
from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.store import outbox
from downriver.store.store import Store
from tests.alerts.receivers import eventually


class Sender:
    def __init__(self, *failures):
        self._failures = list(failures)
        self.messages = []

    def __call__(self, message):
        self.messages.append(message)
        if self._failures:
            raise self._failures.pop(0)

    @property
    def bodies(self):
        return [message.body for message in self.messages]


def enqueue(store, clock, *bodies, to="a", follows=None):
    with store.writing() as connection:
        return [outbox.enqueue(connection, to, body, body, clock(), follows) for body in bodies]


def drain(store, clock, sender, eager=False):
    Dispatcher(store, {"a": sender}, clock).finish(120, eager=eager)


def listed(store):
    with store.reading() as connection:
        return outbox.latest(connection, None, 100)[::-1]


def test_retries_back_off_keep_their_id_and_are_never_overtaken(store, clock):
    first, _ = enqueue(store, clock, "1", "2")
    sender, waits = Sender(*[UndeliveredError("down")] * 9), []
    for _ in range(9):
        drain(store, clock, sender)
        waits.append((listed(store)[0].next_attempt - clock()).total_seconds())
        clock.advance(seconds=waits[-1] - 1)
        drain(store, clock, sender)
        clock.advance(seconds=1)
    drain(store, clock, sender)

    assert waits == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    assert sender.bodies == ["1"] * 10 + ["2"]
    assert {message.id for message in sender.messages[:10]} == {first}
    assert [(d.status, d.error) for d in listed(store)] == [("sent", None)] * 2


def test_eagerness_cuts_our_backoff_short_but_not_the_receivers(store, clock):
    enqueue(store, clock, "1")
    sender = Sender(UndeliveredError("down"), UndeliveredError("busy", timedelta(seconds=90)))
    for _ in range(3):
        drain(store, clock, sender, eager=True)
    assert len(sender.messages) == 2
    clock.advance(seconds=90)
    drain(store, clock, sender)
    assert listed(store)[0].status == "sent"


def test_a_refusal_blocks_only_what_follows_from_it_until_it_is_revived(store, clock):
    (refused,) = enqueue(store, clock, "alert")
    enqueue(store, clock, "recovery", follows=refused)
    enqueue(store, clock, "other")
    sender = Sender(RefusedError("no"))
    drain(store, clock, sender)
    assert [d.status for d in listed(store)] == ["failed", "failed", "sent"]

    with store.writing() as connection:
        outbox.revive_failed(connection)
    drain(store, clock, sender)
    assert sender.bodies == ["alert", "other", "alert", "recovery"]


def test_a_senders_own_fault_is_not_quoted_and_blocks_nothing(store, clock):
    enqueue(store, clock, "1", "2")
    drain(store, clock, Sender(KeyError("https://secret")))
    assert [d.error for d in listed(store)] == ["sending raised KeyError", None]


def test_a_slow_receiver_holds_up_neither_another_nor_the_store(store, clock):
    enqueue(store, clock, "1", to="slow")
    asked, answer, quick = Event(), Event(), Sender()
    senders = {"slow": lambda _: (asked.set(), answer.wait()), "a": quick}
    dispatcher = Dispatcher(store, senders, clock)
    try:
        dispatcher.start()
        eventually(asked.is_set)
        enqueue(store, clock, "2")
        dispatcher.start()
        eventually(lambda: [d.status for d in listed(store)] == ["waiting", "sent"])
    finally:
        answer.set()
        dispatcher.finish(120)


def test_the_claim_of_a_process_that_died_lapses(store, clock):
    enqueue(store, clock, "1", "2")
    with store.writing() as connection:
        lost = outbox.claim(connection, "a", clock(), clock() + CLAIM, eager=False)
    sender = Sender()
    drain(store, clock, sender, eager=True)
    assert sender.messages == []

    clock.now += CLAIM
    drain(store, clock, sender)
    with store.writing() as connection:
        outbox.mark_failed(connection, lost, "too late", clock())
    assert (sender.bodies, [d.status for d in listed(store)]) == (["1", "2"], ["sent", "sent"])


def test_many_drainers_send_each_message_once_and_in_order(location, store, clock):
    bodies, sender = [str(number) for number in range(30)], Sender()
    enqueue(store, clock, *bodies)

    def drain_alone(_):
        with closing(Store(location)) as own:
            drain(own, clock, sender)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drain_alone, range(4)))
    assert sender.bodies == bodies
