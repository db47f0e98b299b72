"""The JSON lines that the harness and a driver exchange. spec/schemas is generated from these."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

VERSION = 1


class Feature(StrEnum):
    """Something that a runtime can do. A case that needs one which it lacks is unsupported."""

    RESUME = "resume"
    STORE = "store"
    OWNERSHIP = "ownership"
    CANCEL = "cancel"
    CANCEL_AFTER_MODEL = "cancel-after-model"
    CANCEL_AFTER_TOOLS = "cancel-after-tools"
    CANCEL_AFTER_EITHER = "cancel-after-either"
    CANCEL_TIMEOUT = "cancel-timeout"
    STEER = "steer"
    DURABLE_STEER = "durable-steer"
    FOLLOW_UP = "follow-up"
    DURABLE_FOLLOW_UP = "durable-follow-up"
    PARALLEL_TOOLS = "parallel-tools"
    SUB_AGENTS = "sub-agents"
    APPROVALS = "approvals"
    SUB_AGENT_APPROVALS = "sub-agent-approvals"
    AT_LEAST_ONCE = "at-least-once"
    REPEAT_GUARD = "repeat-guard"
    TEXT_OUTPUT = "text-output"
    RESULT_OUTPUT = "result-output"


class Api(StrEnum):
    """A wire protocol in which the harness can play the model."""

    CHAT = "chat"
    RESPONSES = "responses"
    MESSAGES = "messages"


Wording = Annotated[str, Field(pattern=r"\S")]
Status = Literal["completed", "cancelled", "suspended", "failed", "refused"]
SafePoint = Literal["model", "tools"]


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, use_attribute_docstrings=True)


class Init(_Line):
    """The first line that a driver receives. Answer it with `ready`."""

    type: Literal["init"]
    protocol: int


class Begin(_Line):
    """Begin an activation, and go on reading. Its only answer is one `ended`."""

    type: Literal["start", "resume"]
    activation: str
    run: str
    prompt: str | None
    """A new user message. Null only in a resume, which then goes on where the run stopped."""
    answers: dict[str, bool] = {}
    """In a resume, whether a person approves each call, by its `mark`. Some may not be open."""
    model_url: str
    """The base URL of the model's API, for this activation alone."""
    api: Api | None = None
    """The API to use. Null leaves it to the driver."""
    tools_url: str
    """A tool's body is one POST to this URL, a slash and the tool's name."""
    store: str
    """A directory that all of the run's activations share."""
    depth: int
    """How many levels of sub-agents the agent needs."""


class Cancel(_Line):
    """Cancel an activation and its sub-agents. Answer `ok` without waiting for the end."""

    type: Literal["cancel"]
    id: int
    activation: str
    after: list[SafePoint]
    """Stop at the first of these safe points. Empty means at once."""
    timeout: float | None
    """Seconds after which to stop at once, if no safe point has been reached."""


class Send(_Line):
    """Give a running activation a user message. Answer `ok` once the runtime has accepted it."""

    type: Literal["steer", "follow-up"]
    id: int
    activation: str
    text: str


class Close(_Line):
    """The run is over for good. Free what this process holds for it, and answer `ok`."""

    type: Literal["close"]
    id: int
    run: str


class Ping(_Line):
    """Answer `ok`, from the event loop or process that runs the agents."""

    type: Literal["ping"]
    id: int


class Ready(_Line):
    """The answer to `init`."""

    type: Literal["ready"]
    protocol: int
    runtime: str = Field(min_length=1, max_length=200)
    version: str = Field(max_length=200)
    features: list[Feature]
    promises: list[str] = []
    """The ids of the choices to which the runtime wants to be held."""
    apis: list[Api] = []
    """The APIs among which the harness may choose. The first is the default."""
    not_run: list[Wording] = []
    """Phrases by which the runtime tells the model that a call had no effect."""
    outcome_unknown: list[Wording] = []
    """Phrases by which it tells the model that a call may have taken effect."""
    close: bool = False
    """Whether the driver takes the `close` command."""


class Ok(_Line):
    """The answer to each command that has an `id`."""

    type: Literal["ok"]
    id: int


class Output(_Line):
    """A piece of the root agent's text, or one of its tool results, as the runtime reported it."""

    type: Literal["output"]
    activation: str
    text: str


class End(_Line):
    """The runtime reported the end of an activation, or refused to begin it."""

    type: Literal["ended"]
    activation: str
    status: Status
    error: str | None = None


Command = Init | Begin | Cancel | Send | Close | Ping
Message = Ready | Ok | Output | End

COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="type")])
MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def schemas() -> dict[str, dict[str, Any]]:
    """Each file of spec/schemas that describes this protocol, by name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    to_driver = {"title": f"A line to a driver, protocol {VERSION}"} | COMMANDS.json_schema()
    from_driver = {"title": f"A line from a driver, protocol {VERSION}"} | MESSAGES.json_schema()
    return {
        "conformance-command.json": dialect | to_driver,
        "conformance-message.json": dialect | from_driver,
    }
