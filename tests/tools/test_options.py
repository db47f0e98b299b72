"""An option that reads back as set is in force."""

import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"task": {"type": "string"}}}


class Subclass(sp.Tool):
    def __init__(self):
        super().__init__("pay", "Pay.", SCHEMA, self.pay)

    async def pay(self, arguments, ctx):
        return "paid"


@pytest.fixture(params=["function", "subclass", "sub-agent"])
def tool(request):
    async def pay(task: str):
        return "paid"

    return {
        "function": lambda: sp.tool(pay),
        "subclass": Subclass,
        "sub-agent": lambda: sp.Agent(ScriptedModel(["paid"])).as_tool("pay", "Pay."),
    }[request.param]()


def agent_with(tool):
    return sp.Agent(ScriptedModel([call(tool.name, task="7"), "Done."]), tools=[tool])


async def test_with_options_changes_a_copy(tool):
    original = agent_with(tool)
    gated = tool.with_options(needs_approval=True, name="settle")
    assert (type(gated), gated.needs_approval, tool.needs_approval) == (type(tool), True, False)
    assert (await original.run("Go.")).messages[2].text == "paid"
    agent = agent_with(gated)
    (question,) = (await agent.run("Go.", run_id="r")).questions
    assert (await agent.resume("r", answers={question.id: True})).messages[2].text == "paid"


@pytest.mark.parametrize("tool", ["function", "subclass"], indirect=True)
def test_an_identity_is_given_to_the_copy_alone(tool):
    assert (tool.with_options(identity="task").identity, tool.identity) == (("task",), None)


@pytest.mark.parametrize("tool", ["sub-agent"], indirect=True)
def test_a_sub_agent_refuses_an_identity_that_would_guard_nothing(tool):
    with pytest.raises(ValueError, match="its own tools"):
        tool.with_options(identity="task")


async def test_an_option_may_be_assigned_before_an_agent_has_the_tool(tool):
    tool.needs_approval = True
    assert (await agent_with(tool).run("Go.")).status == "suspended"


async def test_an_option_that_is_assigned_later_gates(tool):
    agent = agent_with(tool)
    tool.needs_approval = True
    assert (await agent.run("Go.")).status == "suspended"


@pytest.mark.parametrize("option", ["needs_approval", "idempotent", "read_only", "shield"])
@pytest.mark.parametrize("value", [lambda call: False, "false", "No", "0"])
def test_what_may_mean_false_is_not_taken_for_true(tool, option, value):
    options = {option: value}
    for give in (
        lambda: sp.tool(lambda: 1, name="t", **options),
        lambda: sp.Tool("t", "", SCHEMA, None, **options),
        lambda: tool.with_options(**options),
        lambda: setattr(tool, option, options[option]),
    ):
        with pytest.raises(TypeError, match=f"{option} must be True or False"):
            give()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"need_approval": True}, TypeError, "no option 'need_approval'"),
        ({"identity": ["tsk"]}, ValueError, "'tsk', which is no argument.*it has task"),
        ({"identity": True}, TypeError, "names of arguments"),
        ({"approval_timeout": -1}, ValueError, "seconds"),
        ({"name": "a b"}, ValueError, "tool name"),
    ],
)
def test_a_wrong_option_is_named(tool, options, error, words):
    with pytest.raises(error, match=words):
        tool.with_options(**options)
