"""Runs the user's code that sees a call before its mark: validators and policies (H10, E3)."""

from safepoint._driver.entry import Work
from safepoint._driver.setting import Setting
from safepoint._engine.commands import CheckArguments, Consult
from safepoint._engine.inputs import ArgumentsChecked, Consulted
from safepoint._tools import policies
from safepoint._tools.results import describe, sole


def check_arguments(setting: Setting, asked: CheckArguments) -> ArgumentsChecked:
    member = setting.member(asked.agent)
    tools = member.implementations
    problems: dict[int, str | None] = {}
    for slot, call in asked.calls:
        try:
            member.checked[slot], problems[slot] = tools[call.name].prepare(call.arguments), None
        except Exception as error:  # a user's validator may raise anything
            problems[slot] = describe(error).removeprefix("ValueError: ")
    prints = {}
    for name, text in asked.compare:
        prints[name, text] = tools[name].fingerprints(text)
    return ArgumentsChecked(asked.agent, problems, prints)


async def consult(setting: Setting, offer: Consult, work: Work) -> Consulted:
    member, name = setting.member(offer.agent), offer.call.name
    owned = (each for n in offer.owners for each in setting.member(n).definition.policies)
    call = policies.PendingCall(name, {}, member.history.address, setting.deps, setting.run_id)
    try:
        with work.scope:
            return await policies.consult(owned, member.tools[name], offer, call)
    except BaseException as error:
        return Consulted(offer.agent, offer.slot, False, error=sole(error))
    return Consulted(offer.agent, offer.slot, False)
