"""Open routines and blocks, so that each table is defined by the statements that write it.

Each such statement keeps what it depends on in its routine, and how that routine is called.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from downriver.model.definitions import Context
from downriver.sources.sql_folder.scripts import BLOCK, SESSION_STATEMENT, Script, Step
from downriver.sources.sql_folder.statements import CONSTRAINT, IDLE, ROUTINE, with_target
from downriver.sql import Statement
from downriver.sql.dialects import TSQL_FAMILY, require_dialect
from downriver.sql.text.flow import Body, Flow, Part, Role, called

DEFINES = re.compile(r"(?:alter|create|replace)\s", re.IGNORECASE)
CALL = re.compile(r"(?:call|exec|execute)\s", re.IGNORECASE)
NAMES_WITHOUT_CALLING = re.compile(r"(?:alter|comment|drop|grant|revoke)\s", re.IGNORECASE)
ENDS_OR_STARTS_WORK = re.compile(r"(?:begin|commit|end|start)\b", re.IGNORECASE)


class Routine:
    """A function, a procedure, a block or a batch, as the statements that it holds."""

    def __init__(self, whole: Step, script: Script) -> None:
        self.whole, self._script = whole, script
        self._dialect = require_dialect(script.parser.dialect)
        self._body = Body(whole.text, self._dialect, whole.line)
        self._header = ROUTINE.match(whole.text)
        self.name = _last_part(self._header[1]) if self._header else ""
        self._steps: dict[Part, Step] = {}
        session = whole.session
        for part in self._body.parts:
            if IDLE.match(part.text) and not ENDS_OR_STARTS_WORK.match(part.text):
                part.role = Role.MESSAGE if part.tokens[0].word == "PRINT" else Role.IDLE
            elif part.role is Role.STATEMENT and SESSION_STATEMENT.match(part.text):
                session, part.role = (*session, part.text), Role.IDLE
            elif part.role is Role.STATEMENT:
                self._steps[part] = self._step(part, session)
        self.reads = {table for step in self._steps.values() for table in step.tables.reads}
        self.writes = {table for step in self._steps.values() for table in step.targets}

    @property
    def can_be_opened(self) -> bool:
        """False for one statement, a function that is one expression, and code that is not SQL."""
        if any(BLOCK.match(part.text) for part in self._steps):
            return False
        if self._header and not self.writes and self._dialect not in TSQL_FAMILY:
            return any(part.tokens[-1].word in ("BEGIN", "END") for part in self._body.parts) or (
                self._dialect != "duckdb" and bool(self._steps)
            )
        return bool(BLOCK.match(self.whole.text)) or len(self._steps) > 1

    def calls(self, known: Collection[str]) -> Iterator[tuple[str, str]]:
        """Give each of the `known` routines that it calls, with all that decides the call."""
        for part in self._body.parts:
            for name in sorted(called(part.text).intersection(known) - {self.name}):
                place = self._flow.place(part, self._flow.bearing_on(part))
                yield name, f"{_without(name, part.code)} in {self._flow.outline} at {place}"

    def sort_statements(self, known: Collection[str]) -> None:
        """Count as control flow what touches no table, and a call of a `known` routine."""
        self._unread = []
        for part, step in [*self._steps.items()]:
            is_known = CALL.match(part.text) and not called(part.text).isdisjoint(known)
            if _is_write(step) or step.tables.reads or part.tokens[0].word in ("SELECT", "WITH"):
                continue
            if step.tables.unresolved and not is_known:
                self._unread.append(part)
                continue
            part.role = Role.CONTROL
            del self._steps[part]
            if not (self._header or is_known) and self._script.parser.keeps_repeats:
                self._script.others.append(Statement(step.line, part.text))
        self._flow = Flow(self._body.parts, self._unread)

    def steps(self, place: str | None, calls: Sequence[str]) -> list[Step]:
        """Give its statements. Those that write nothing belong to the routine, or to its file."""
        own = self._stub(place)
        together = own.targets if self._header else (f"the block at {place}:{self.whole.line}",)
        shared = Context(
            frozenset(together if BLOCK.match(self.whole.text) else ()),
            frozenset([self._flow.outline, *self._body.doubts()]),
            frozenset(self._callees([p for p in self._body.parts if p.role is Role.CONTROL])),
        )
        steps = dict(self._steps)
        for part, step in steps.items():
            if not _is_write(step):
                steps[part] = replace(_writing(step, own.targets), context=shared)
        later = Counter(table for step in self._steps.values() for table in _changed(step))
        for part, step in self._steps.items():
            later.subtract(_changed(step))
            if _is_write(step):
                steps[part] = self._in_context(part, steps, shared, later, calls)
        assignments = [p for p in self._body.parts if p.role is Role.ASSIGNMENT]
        places = [self._flow.place(part, []) for part in (*assignments, *self._steps_that_read)]
        context = shared | self._with(assignments) | Context(places=tuple(places))
        returned = tuple(s for s in steps.values() if any(t[0] == "@" for t in s.targets))
        has_own = own.targets and (self._header or not self.writes)
        return [*[replace(own, context=context, needs=returned)] * bool(has_own), *steps.values()]

    @property
    def _steps_that_read(self) -> list[Part]:
        return [part for part, step in self._steps.items() if not _is_write(step)]

    def _in_context(
        self,
        part: Part,
        steps: dict[Part, Step],
        shared: Context,
        later: Counter[str],
        calls: Sequence[str],
    ) -> Step:
        step, bearing = steps[part], self._flow.bearing_on(part)
        earlier = [p for p in bearing if p in self._unread or self._flow.may_precede(p, part)]
        # It matters whether a table is read before or after it is written.
        order = sorted(later[t] for t in step.tables.reads if later[t] and t not in step.targets)
        assignments = [one for one in bearing if one.role is Role.ASSIGNMENT]
        place = Context(
            places=(f"{self._flow.place(part, bearing)} {order}",), calls=_numbered(calls)
        )
        needs = tuple(steps[one] for one in earlier if one in steps)
        return replace(step, context=shared | self._with(assignments) | place, needs=needs)

    def _with(self, assignments: Sequence[Part]) -> Context:
        code = frozenset(part.code for part in assignments)
        return Context(code=code, callees=frozenset(self._callees(assignments)))

    def _callees(self, parts: Sequence[Part]) -> Iterator[str]:
        return (name for part in parts for name in called(part.text) if name != self.name)

    def _stub(self, place: str | None) -> Step:
        """Make a statement that stands for the routine itself. Only a comparison needs one."""
        text = f"CREATE FUNCTION {self._header[1]}()" if self._header else "SELECT 1"
        stub = self._script.parser.step(self.whole.line, text, self.whole.session)
        is_needed = self._script.parser.keeps_repeats
        return with_target(stub, self._script, place) if is_needed else stub

    def _step(self, part: Part, session: tuple[str, ...]) -> Step:
        text = self._body.declarations(part) + part.text
        step = self._script.parser.step(part.tokens[0].line, text, session)
        if CONSTRAINT.match(part.text) and self._script.parser.keeps_repeats:
            return with_target(replace(step, text=part.text), self._script, None)
        if step.kind == "create" and not step.targets:
            return replace(step, kind="select")  # It fills a variable.
        variables = [table for table in step.targets if table.startswith("@")]
        temporary = (*step.tables.temporary, *variables)
        return replace(step, tables=replace(step.tables, temporary=temporary))


def open_routines(scripts: Sequence[tuple[Script, str | None]]) -> None:
    """Replace each routine by its statements. Each script comes with the name of its file."""
    opened = {id(script): list(_routines_in(script)) for script, _ in scripts}
    routines = [routine for found in opened.values() for routine in found]
    is_compared = any(script.parser.keeps_repeats for script, _ in scripts)
    texts = (one.text for script, _ in scripts for one in _statements(script))
    known = {_last_part(found[1]) for found in map(ROUTINE.match, texts) if found and is_compared}
    for routine in routines:
        routine.sort_statements(known)
    calls = _calls([script for script, _ in scripts], routines, known)
    for script, place in scripts:
        wholes = {routine.whole.text for routine in opened[id(script)]}
        script.others = [other for other in script.others if other.text not in wholes]
        steps = [step for step in script.steps if step.text not in wholes]
        for routine in opened[id(script)]:
            steps += routine.steps(place, calls.get(routine.name, ()))
        for call in [other for other in script.others if CALL.match(other.text)]:
            if not called(call.text).isdisjoint(known):
                script.others.remove(call)
            elif place:
                # The routine may be one that the other version has.
                steps.append(_writing(script.parser.step(call.line, call.text, ()), (place,)))
        script.steps = sorted(steps, key=lambda step: step.line)


def _routines_in(script: Script) -> Iterator[Routine]:
    is_compared = script.parser.keeps_repeats
    others = (o for o in script.others if BLOCK.match(o.text))
    for step in (*script.steps, *(script.parser.step(o.line, o.text, ()) for o in others)):
        is_whole = ROUTINE.match(step.text) or not DEFINES.match(step.text) or step.targets
        if step.targets[1:] or (is_compared and is_whole and BLOCK.match(step.text)):
            routine = Routine(step, script)
            yield from [routine] * routine.can_be_opened


def _calls(
    scripts: Sequence[Script], routines: Sequence[Routine], known: Collection[str]
) -> dict[str, list[str]]:
    """Describe every call of each routine, and every call that leads to one."""
    named = {routine.name: routine for routine in routines if routine.name in known}
    if not any(routine.writes for routine in named.values()):
        return {}
    sites = defaultdict[str, list[tuple[str, str]]](list)
    for routine in routines:
        for name, call in routine.calls(named):
            sites[name].append((routine.name, call))
    wholes = {routine.whole.text for routine in routines}
    for script in scripts:
        for name, call in _calls_in(script, named, wholes):
            sites[name].append(("", call))
    found = {}
    for name in named:
        callers = [name]
        for callee in callers:
            callers += {caller for caller, _ in sites[callee]} - {"", *callers}
        found[name] = sorted(call for callee in callers for _, call in sites[callee])
    return found


def _calls_in(
    script: Script, named: dict[str, Routine], wholes: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Describe each call in a file, with the tables for which its place in the file matters."""
    dialect = require_dialect(script.parser.dialect)
    plain = [one for one in _statements(script) if one.text not in wholes]
    plain = [one for one in plain if not NAMES_WITHOUT_CALLING.match(one.text)]
    plain.sort(key=lambda one: one.line)
    callees = [[named[name] for name in sorted(called(one.text) & named.keys())] for one in plain]
    reads = [{table for routine in found for table in routine.reads} for found in callees]
    writes = [{table for routine in found for table in routine.writes} for found in callees]
    for one, read, written in zip(plain, reads, writes, strict=True):
        if isinstance(one, Step):
            read.update(one.tables.reads)
            written.update(() if one.creates and not one.tables.reads else one.targets)
    for index, one in enumerate(plain):
        for routine in callees[index]:
            stale = routine.reads & set().union(*writes[index + 1 :])
            early = routine.writes & set().union(*reads[:index], *writes[:index])
            code = " ".join(part.code for part in Body(one.text, dialect, 1).parts)
            yield routine.name, f"{_without(routine.name, code)} {sorted(stale)} {sorted(early)}"


def _numbered(calls: Sequence[str]) -> tuple[str, ...]:
    """Tell the same call made twice from one."""
    return tuple(f"{index} {call}" for index, call in enumerate(calls))


def _statements(script: Script) -> list[Step | Statement]:
    return [*script.steps, *script.others]


def _is_write(step: Step) -> bool:
    return bool(_changed(step))


def _changed(step: Step) -> tuple[str, ...]:
    return (*step.targets, *step.tables.drops)


def _writing(step: Step, targets: tuple[str, ...]) -> Step:
    return replace(step, tables=replace(step.tables, writes=targets))


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].strip('"`[]').lower()


def _without(name: str, code: str) -> str:
    """Take a routine's name out of a call, since another name changes nothing that it writes."""
    return " ".join(word for word in code.split(" ") if _last_part(word) != name)
