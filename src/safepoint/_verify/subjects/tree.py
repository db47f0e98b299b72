"""A root with two children and a grandchild, whose effects arrive late and in any order.

Children are made, callbacks are registered and nodes end at any time. A node is never made under
one that has ended or cancelled its tool calls. Descendants may ignore an interrupt, and are only
sure to stop once torn down.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from safepoint._verify.explorer import Model, Progress, Step
from safepoint._verify.premises import ModelWithPremises, Premise
from safepoint._verify.subject import Composition
from safepoint._verify.transcript import show
from safepoint._verify.variants import Variants
from safepoint.machines import cancel, interrupt, tree
from safepoint.machines._chart import Invariant, StepInvariant
from safepoint.machines.cancel import Request

_PARENTS = (-1, 0, 0, 1)
_CHILDREN = ((1, 2), (3,), (), ())
_ANCESTORS = ((), (0,), (0,), (1, 0))


class Member(NamedTuple):
    node: tree.Node = tree.initial
    mail: tuple[Any, ...] = ()  # passed down to it, and not yet delivered
    runs: tuple[int, ...] = ()  # how often each of its callbacks has run
    grace: bool = False  # its grace period is running
    # What was asked of this very node; `timeout` says whether anything may interrupt it.
    asked: Request = Request()
    dropped: bool = False  # it has cancelled the tool calls that its children belong to


_GONE = Member(tree.Node(cancel.State(cancel.Phase.DONE)))


class Family(NamedTuple):
    requests: int  # that may still come
    callbacks: int
    root: Member = Member()
    left: Member | None = None
    right: Member | None = Member()  # `left` and its child are the late ones
    grandchild: Member | None = None


class At(NamedTuple):
    place: int
    event: Any
    owed: bool = False

    def __str__(self) -> str:
        return f"{Family._fields[2 + self.place]}: {show(self.event)}"


class _View(NamedTuple):
    root: str
    left: str
    right: str
    grandchild: str


def _in_words(member: Member | None) -> str:
    if member is None or not _is_live(member):
        return "absent" if member is None else "ended"
    asked = member.node.asked
    words = cancel.mode_names(asked) or ["running"]
    words += ["recursive"] * asked.recursive + ["interrupted"] * tree.is_interrupted(member.node)
    words += ["torn_down"] * member.node.torn_down + [f"callback_runs:{n}" for n in member.runs]
    return " ".join(words)


class _Bounds(NamedTuple):
    requests: int
    callbacks: int
    to_root: list[Request]
    to_left: list[Request]


def _is_live(member: Member | None) -> bool:
    return member is not None and not cancel.is_final(member.node.asked)


def _take(member: Member, event: Any) -> tuple[Member, tuple[Any, ...], tuple[Any, ...]]:
    """The member after an event, the effects, and the events to pass down."""
    node, effects = tree.step(member.node, event)
    runs = [*member.runs, 0] if isinstance(event, interrupt.Register) else [*member.runs]
    for effect in effects:
        if isinstance(effect, interrupt.Fire):
            for number in range(effect.first, effect.stop):
                runs[number] += 1
    asked = member.asked
    if isinstance(event, Request):
        immediate = not (event.after_model or event.after_tools)
        asked = Request(
            asked.after_model or event.after_model or immediate,
            asked.after_tools or event.after_tools or immediate,
            asked.recursive or event.recursive,
            int(bool(asked.timeout or event.timeout or immediate)),
        )
    grace = not isinstance(event, tree.GraceOver) and (
        member.grace or tree.Effect.START_GRACE in effects
    )
    mail = tuple(item for item in member.mail if (type(item), item) != (type(event), event))
    passed = tuple(effect.event for effect in effects if isinstance(effect, tree.PassDown))
    return Member(node, mail, tuple(runs), grace, asked, member.dropped), effects, passed


class _Tree(ModelWithPremises):
    name = "tree"

    def __init__(self, bounds: _Bounds) -> None:
        super().__init__(_PREMISES)
        self.bounds = (
            f"a root, two children and a grandchild; {bounds.requests} requests of "
            f"{len(bounds.to_root) + len(bounds.to_left)} kinds, {bounds.callbacks} callback(s)"
        )
        self.starts = [Family(bounds.requests, bounds.callbacks)]
        self.properties = _PROPERTIES
        self._requests = [At(0, event) for event in bounds.to_root]
        self._requests += [At(1, event) for event in bounds.to_left]
        # Events of different types can be equal, so the type is part of the key.
        self._take: Any = cache(lambda member, kind, event: _take(member, event))

    def is_owed(self, event: At) -> bool:
        return event.owed

    def view(self, state: Family) -> _View:
        return _View(*map(_in_words, state[2:]))

    def may_rest(self, state: Family) -> bool:
        return not any(map(_is_live, state[2:]))

    def moves(self, state: Family) -> Iterator[Step]:
        requests, callbacks = state[:2]
        members: list[Any] = [*state[2:]]
        for at in self._requests if requests else ():
            if _is_live(members[at.place]):
                yield self._step(requests - 1, callbacks, members, at)
        for place, member in enumerate(members):
            if member == _GONE:
                continue
            if member is not None:
                for at in _events(place, member, members):
                    yield self._step(requests, callbacks, members, at)
                if callbacks and place == len(members) - 1:
                    yield self._step(
                        requests, callbacks - 1, members, At(place, interrupt.Register())
                    )
                if _may_drop_its_children(member, place):
                    after = [*members]
                    after[place] = member._replace(dropped=True)
                    _pass_down(after, place, (tree.TearDown(),))
                    yield (
                        At(place, "cancels its tool calls", True),
                        Family(requests, callbacks, *after),
                        (),
                    )
            elif _is_live(parent := members[_PARENTS[place]]):
                child = Member()
                for event in tree.adopt(parent.node):
                    child = self._take(child, type(event), event)[0]
                if not parent.dropped:
                    after = [*members[:place], child, *members[place + 1 :]]
                    yield At(place, "is made"), Family(requests, callbacks, *after), ()

    def _step(self, requests: int, callbacks: int, members: list[Any], at: At) -> Step:
        after = [*members]
        after[at.place], effects, passed = self._take(members[at.place], type(at.event), at.event)
        if passed:
            _pass_down(after, at.place, passed)
        if isinstance(at.event, cancel.Stopped):
            ended = after[at.place]
            is_needed = tree.is_needed(ended.node, _has_children(after, at.place))
            after[at.place] = ended._replace(grace=ended.grace and is_needed)
            for place in (at.place, *_ANCESTORS[at.place]):
                if not _is_in_the_tree(after, place):
                    after[place] = _GONE
        return at, Family(requests, callbacks, *after), effects


def _pass_down(members: list[Any], place: int, events: tuple[Any, ...]) -> None:
    for child in _CHILDREN[place]:
        if members[child] is not None and _is_in_the_tree(members, child):
            mail = tuple(sorted({*members[child].mail, *events}))
            members[child] = members[child]._replace(mail=mail)


def _is_in_the_tree(members: Any, place: int) -> bool:
    member = members[place]
    return member is not None and tree.is_needed(member.node, _has_children(members, place))


def _has_children(members: Any, place: int) -> bool:
    return any(_is_in_the_tree(members, child) for child in _CHILDREN[place])


def _may_drop_its_children(member: Member, place: int) -> bool:
    """An interrupt that is not recursive cancels the tool calls, and so the children (T1)."""
    node = member.node
    return (
        _is_live(member)
        and bool(_CHILDREN[place])
        and tree.is_interrupted(node)
        and not (node.asked.recursive or member.dropped)
    )


def _events(place: int, member: Member, members: list[Any]) -> Iterator[At]:
    node = member.node
    for event in member.mail:
        yield At(place, event, True)
    if member.grace:
        yield At(place, tree.GraceOver(), True)
    if node.asked.armed:
        yield At(place, cancel.Tick(node.asked.deadline), True)
    if _is_live(member):
        must_stop = node.torn_down or (place == 0 and tree.is_interrupted(node))
        is_alone = not _has_children(members, place)
        if is_alone or place == 1:  # which may leave its child behind
            yield At(place, cancel.Stopped(), must_stop and is_alone)


def _members(family: Family) -> Iterator[tuple[int, Member]]:
    return ((place, member) for place, member in enumerate(family[2:]) if member is not None)


def _lineage(family: Family, place: int) -> list[Member]:
    """The node's ancestors, nearest first."""
    members: Any = family[2:]
    return [members[ancestor] for ancestor in _ANCESTORS[place]]


def gets_only_what_was_asked(family: Family) -> bool:
    """A node feels its own requests and its ancestors' recursive ones, and nobody else's."""
    for place, member in _members(family):
        felt = member.node.asked
        if felt.phase is cancel.Phase.RUNNING and not tree.is_interrupted(member.node):
            continue
        asks = [member.asked, *(above.asked for above in _lineage(family, place))]
        while len(asks) > 1 and not asks[-1].recursive:
            asks.pop()
        after_model, after_tools, recursive, may_interrupt, _ = map(any, zip(*asks, strict=True))
        inherited_interrupt = may_interrupt and len(asks) > 1
        if (
            (felt.after_model and not (after_model or inherited_interrupt))
            or (felt.after_tools and not (after_tools or inherited_interrupt))
            or (felt.recursive and not recursive)
            or (tree.is_interrupted(member.node) and not may_interrupt)
        ):
            return False
    return True


def descendants_keep_up(family: Family) -> bool:
    """Once effects have arrived, each live descendant of a recursive node is level with it."""
    for place, member in _members(family):
        if member.mail or not _is_live(member):
            continue
        own = member.node.asked
        for above in _lineage(family, place):
            asked = above.node.asked
            if asked.recursive and not (
                own.recursive
                and own.after_model >= asked.after_model
                and own.after_tools >= asked.after_tools
            ):
                return False
            interrupted = tree.is_interrupted(member.node) and own.immediate and own.escalated
            if asked.recursive and tree.is_interrupted(above.node) and not interrupted:
                return False
            if above.mail:
                break
    return True


def callbacks_run_exactly_once(family: Family) -> bool:
    """A callback has run once if its node is interrupted, and otherwise never."""
    return all(
        runs == tree.is_interrupted(member.node)
        for _, member in _members(family)
        for runs in member.runs
    )


def interrupt_acts_at_once(before: Family, at: At, after: Family, effects: Any) -> bool:
    """A node closes its streams in the step that interrupts it or tears it down, and only then."""
    old: Any = before[2 + at.place]
    new: Any = after[2 + at.place]
    if old is None or new == _GONE:
        return True
    torn_down = new.node.torn_down and not old.node.torn_down
    interrupted = new.node.signal.phase is not old.node.signal.phase
    return (tree.Effect.ABORT in effects) == (torn_down or interrupted) and (
        (tree.Effect.CANCEL_BLOCK in effects) == torn_down
    )


def one_grace_period(before: Family, at: At, after: Family, effects: Any) -> bool:
    """Only a node's own interrupt starts a grace period, once: an inherited one starts none."""
    if tree.Effect.START_GRACE not in effects:
        return True
    old: Any = before[2 + at.place]
    new: Any = after[2 + at.place]
    inherited = isinstance(at.event, cancel.Inherit) and at.event.interrupted
    return tree.is_interrupted(new.node) and not (inherited or old.grace or old.node.grace_over)


def grace_comes_first(family: Family) -> bool:
    """A node is torn down only after an ancestor's grace period, or with its tool call."""
    return all(
        any(above.node.grace_over or above.dropped for above in _lineage(family, place))
        for place, member in _members(family)
        if member.node.torn_down
    )


def grace_outlives_its_node(family: Family) -> bool:
    """A node that has inherited the interrupt is under a grace period, even if its parent
    has left.
    """
    return all(
        any(above.grace or above.node.grace_over for above in _lineage(family, place))
        for place, member in _members(family)
        if _is_live(member) and tree.is_interrupted(member.node) and not member.asked.timeout
    )


def deadline_ends_the_tree(family: Family) -> bool:
    """A root with a deadline or an interrupt ends, though no descendant stops of its own will."""
    node = family.root.node
    return _is_live(family.root) and (node.asked.armed or tree.is_interrupted(node))


_PROPERTIES = (
    Invariant("T1", gets_only_what_was_asked),
    Invariant("T2", descendants_keep_up),
    Invariant("C6", callbacks_run_exactly_once),
    StepInvariant("T4", interrupt_acts_at_once),
    StepInvariant("T4", one_grace_period),
    Invariant("T4", grace_comes_first),
    Invariant("T4", grace_outlives_its_node),
    Progress("C4", deadline_ends_the_tree),
)


def _leads_to(situation: Callable[[Member, Member], object]) -> Premise:
    """The premise that a live node, with its parent, is in this situation after the step."""
    return lambda before, at, after, effects: any(
        place and _is_live(member) and situation(member, _lineage(after, place)[0])
        for place, member in _members(after)
    )


_PREMISES: dict[Callable[..., bool], Premise] = {
    gets_only_what_was_asked: _leads_to(
        lambda _, parent: tree.is_interrupted(parent.node) and not parent.node.asked.recursive
    ),
    descendants_keep_up: _leads_to(
        lambda child, parent: parent.node.asked.recursive and not child.mail
    ),
    callbacks_run_exactly_once: _leads_to(
        lambda child, _: child.runs and tree.is_interrupted(child.node)
    ),
    interrupt_acts_at_once: _leads_to(lambda child, _: tree.is_interrupted(child.node)),
    one_grace_period: lambda before, at, after, effects: tree.Effect.START_GRACE in effects,
    grace_comes_first: _leads_to(lambda child, _: child.node.torn_down),
    grace_outlives_its_node: _leads_to(
        lambda child, parent: tree.is_interrupted(child.node) and not _is_live(parent)
    ),
    deadline_ends_the_tree: lambda before, at, after, effects: after.root.node.asked.armed,
}


def build(deep: bool) -> Model:
    plain, recursive = Request(), Request(recursive=True)
    after_model = Request(after_model=True, recursive=True)
    with_deadline = Request(after_tools=True, timeout=1)
    to_root = [plain, recursive, after_model, with_deadline]
    return _Tree(_Bounds(3 if deep else 2, 1, to_root, [plain, after_model]))


variants = Variants()


@variants.add(tree.step, breaks=descendants_keep_up, fix="T2")
def later_join_misses_a_cancelling_child(real: Any, node: tree.Node, event: Any) -> Any:
    joins = isinstance(event, cancel.Inherit) and not event.interrupted
    return (node, ()) if joins and node.asked.recursive else real(node, event)


@variants.add(cancel.inherit_mode, breaks=descendants_keep_up, fix="T2")
def overtaken_join_weakens_an_interrupted_child(real: Any, state: cancel.State, event: Any) -> Any:
    return real(state._replace(immediate=False), event)


@variants.add(tree.adopt, breaks=descendants_keep_up)
def late_child_inherits_nothing(real: Any, parent: tree.Node) -> Any:
    return ()


@variants.add(tree.step, breaks=callbacks_run_exactly_once, fix="T4")
def descendants_callbacks_are_skipped(real: Any, node: tree.Node, event: Any) -> Any:
    after, effects = real(node, event)
    if isinstance(event, cancel.Inherit):
        effects = tuple(effect for effect in effects if not isinstance(effect, interrupt.Fire))
    return after, effects


@variants.add(tree.step, breaks=descendants_keep_up, fix="T4")
def descendants_are_interrupted_after_the_grace(real: Any, node: tree.Node, event: Any) -> Any:
    after, effects = real(node, event)
    if tree.Effect.START_GRACE in effects:
        return after, tuple(effect for effect in effects if not isinstance(effect, tree.PassDown))
    if isinstance(event, tree.GraceOver):
        return after, (tree.PassDown(cancel.Inherit(True, True, True)), *effects)
    return after, effects


@variants.add(tree.inheritance, breaks=gets_only_what_was_asked)
def every_request_is_recursive(real: Any, node: tree.Node) -> Any:
    cancelling = node.asked.phase is cancel.Phase.CANCELLING
    return real(node._replace(asked=node.asked._replace(recursive=cancelling)))


@variants.add(tree.step, breaks=interrupt_acts_at_once)
def streams_close_only_on_teardown(real: Any, node: tree.Node, event: Any) -> Any:
    after, effects = real(node, event)
    if isinstance(event, cancel.Inherit):
        effects = tuple(effect for effect in effects if effect is not tree.Effect.ABORT)
    return after, effects


@variants.add(tree.step, breaks=one_grace_period)
def each_level_has_its_own_grace(real: Any, node: tree.Node, event: Any) -> Any:
    after, effects = real(node, event)
    return after, (*effects, tree.Effect.START_GRACE) if tree.Effect.ABORT in effects else effects


@variants.add(tree.adopt, breaks=grace_comes_first)
def late_child_gets_no_grace(real: Any, parent: tree.Node) -> Any:
    return real(parent._replace(grace_over=tree.is_interrupted(parent)))


@variants.add(tree.is_needed, breaks=grace_outlives_its_node)
def ended_node_takes_its_timer_along(real: Any, node: tree.Node, has_children: bool) -> Any:
    return real(node, False)


@variants.add(tree.adopt, breaks=deadline_ends_the_tree)
def child_made_after_the_grace_lives_on(real: Any, parent: tree.Node) -> Any:
    return real(parent._replace(grace_over=False))


SUBJECT = Composition("tree", build, variants)
