"""OpenAI Agents, with tracing off. In memory it has no session, so it saves nothing."""

import asyncio
import copy

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    Usage,
    function_tool,
)
from openai.types import responses

from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT


class Scripted(Model):
    def __init__(self, script):
        self.script = script

    def output(self, items):
        last, self.script.seen = items[-1], len(items)
        number = self.script.next_call(last.get("output") or last["content"])
        if number is not None:
            return responses.ResponseFunctionToolCall(
                type="function_call",
                call_id=self.script.call_id(number),
                name="look",
                arguments=f'{{"n":{number}}}',
            )
        text = responses.ResponseOutputText(
            type="output_text", text=self.script.answer, annotations=[]
        )
        return responses.ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[text]
        )

    async def get_response(self, system_instructions, input, *settings, **options):
        return ModelResponse([self.output(input)], Usage(1, 10, output_tokens=10), None)

    async def stream_response(self, system_instructions, input, *settings, **options):
        script, output = self.script, self.output(input)
        for number in range(script.chunks if output.type == "message" else 0):
            if script.yields:
                await asyncio.sleep(0)
            yield responses.ResponseTextDeltaEvent(
                type="response.output_text.delta",
                delta=CHUNK,
                item_id="m",
                content_index=0,
                output_index=0,
                sequence_number=number,
                logprobs=[],
            )
        yield responses.ResponseCompletedEvent(
            type="response.completed",
            sequence_number=script.chunks,
            response=responses.Response(
                id="r",
                created_at=0,
                model="scripted",
                object="response",
                output=[output],
                parallel_tool_calls=False,
                tool_choice="auto",
                tools=[],
            ),
        )


async def read_text(result, keep):
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
            keep(event.data.delta)


class Contender(Base):
    def __init__(self, script, store=None):
        @function_tool
        async def look(n: int) -> str:
            """Look one up."""
            return await script.look(n)

        model = Scripted(script)
        if script.client:
            model = OpenAIChatCompletionsModel("m", script.client)
        self.agent = Agent("agent", model=model, tools=[look])
        self.options = {
            "max_turns": script.rounds + 1,
            "run_config": RunConfig(tracing_disabled=True),
        }
        self.script, self.history = script, []
        if store:
            from agents import SQLiteSession

            self.options["session"] = SQLiteSession("run", store)

    async def __aexit__(self, *error):
        if "session" in self.options:
            self.options["session"].close()

    async def run(self, run_id):
        if session := self.options.get("session"):
            session.session_id = run_id  # a new session would pay for new connections
        result = await Runner.run(self.agent, PROMPT, **self.options)
        return result.final_output, 1 + len(result.new_items)

    async def take_turn(self):
        if "session" in self.options:
            result = await Runner.run(self.agent, PROMPT, **self.options)
            return result.final_output, self.script.seen + 1
        items = [*self.history, {"role": "user", "content": PROMPT}]
        result = await Runner.run(self.agent, items, **self.options)
        self.history = result.to_input_list()
        return result.final_output, len(self.history)

    async def read(self, keep):
        await read_text(Runner.run_streamed(self.agent, PROMPT, **self.options), keep)

    def start_chat(self, name, keep):
        session = copy.copy(self.options["session"])  # shares its connections
        session.session_id = name
        result = Runner.run_streamed(self.agent, name, **self.options | {"session": session})
        return asyncio.create_task(read_text(result, keep)), result.cancel
