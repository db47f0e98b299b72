"""Which earlier calls a call repeats, judged by what really happened."""

from safepoint._verify.engine.scenario import INCOMPARABLE, TOOLS, meaning, roughly
from safepoint._verify.engine.stored import Call, spellings
from safepoint._verify.engine.world import Deed, World

WITHOUT_SUB_AGENTS = "without its sub-agents"


def is_the_same(deed: Deed, call: Call) -> bool:
    """The call would run with what the deed ran with, or the policies have edited it from what
    the deed was before its last edit.
    """
    pairs = zip((deed.arguments, *deed.earlier[-1:]), spellings(call), strict=False)
    return any(meaning(one) == meaning(other) for one, other in pairs)


def may_be_the_same(deed: Deed, spelled: tuple[str, ...]) -> bool:
    """Under any of the sets of arguments that the deed has had."""
    one, other = set(map(roughly, (deed.arguments, *deed.earlier))), set(map(roughly, spelled))
    return bool(one & other) or INCOMPARABLE in one | other


def unknown_to(world: World, agent: int, call: Call) -> list[Deed]:
    """The earlier calls that may have this one's effect, and whose result the agent cannot know."""
    conversations = world.stored.conversations
    found = []
    for deed in world.deeds:
        if deed.call == call.id or deed.tool != call.name or not deed.marks:
            continue
        if not may_be_the_same(deed, spellings(call)):
            continue
        unreported = {
            number
            for number in world.stored.lineage(deed.agent)
            if conversations[number].background
            and not conversations[number].reported
            and conversations[number].end in (None, "completed")
        }
        is_read_only = TOOLS[deed.tool].rules.read_only
        if deed.hidden or (not is_read_only and unreported - set(world.stored.lineage(agent))):
            found.append(deed)
    return found


def first_keys(world: World, agent: int, call: Call) -> list[str]:
    """Those of the calls that this one surely repeats, or did when a person was asked."""
    source = world.role(agent).rules.tools[call.name].source
    firsts = [each for each in unknown_to(world, agent, call) if is_the_same(each, call)]
    if WITHOUT_SUB_AGENTS in world.facts:  # nothing says what their tools were
        firsts = [each for each in firsts if not each.agent]
    keys = [each.key for each in firsts if source is None or each.source in (source, None)]
    return [*keys, *world.deed(agent, call).offered]
