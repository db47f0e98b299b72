"""`safepoint worker` and `safepoint submit`."""

import asyncio
import logging
import signal
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from safepoint._api.runs import Runs
from safepoint._cli import internals
from safepoint._cli.inputs import read_answers, read_prompt
from safepoint._cli.loading import load_agent
from safepoint._cli.options import answer_options, not_nan, store_option
from safepoint._cli.render import waits
from safepoint._cli.render.errors import for_command_line
from safepoint._cli.render.reports import notes, result_json, ways_to_answer
from safepoint._cli.terminal import EXIT_CODES, FAILED, complain, json_option, print_json
from safepoint._errors import Refused, SafepointError, needs_extra
from safepoint._text import visible
from safepoint.stores import Store

if TYPE_CHECKING:
    from temporalio.client import Client


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        json_option,
        store_option,
        click.option("--task-queue", default="safepoint", help="One for each agent."),
        click.option("--namespace", default="default", help="Temporal's namespace."),
        click.option("--temporal", "address", metavar="ADDRESS", required=True, help="HOST:PORT."),
    ):
        command = option(command)
    return command


async def _connect(address: str, namespace: str) -> "Client":
    with needs_extra("temporal"):
        from temporalio.client import Client
    try:
        return await Client.connect(address, namespace=namespace)
    except (RuntimeError, ValueError):
        raise SafepointError(
            f"cannot reach Temporal at {address}; check --temporal HOST:PORT, and that it runs"
        ) from None


@click.command()
@click.option("--agent", "target", metavar="MODULE:NAME", required=True, help="Or FILE.py:NAME.")
@click.option("--concurrency", type=click.IntRange(min=1), default=100, help="Runs at once.")
@click.option(
    "--stop-timeout",
    type=click.FloatRange(0, 1e9),
    default=20.0,
    metavar="SECONDS",
    callback=not_nan,
    help="How long a cancel or SIGTERM waits for safe points. Default: 20.",
)
@click.option(
    "--heartbeat",
    type=click.FloatRange(0, 5, min_open=True),
    default=0.5,
    metavar="SECONDS",
    callback=not_nan,
    help="Time between a run's heartbeats, which bring it a workflow's cancel. Default: 0.5.",
)
@click.option(
    "--max-attempts",
    type=click.IntRange(min=1),
    default=10,
    metavar="N",
    help="Give a run up after N attempts in a row without progress. Default: 10.",
)
@_shared_options
def worker(
    target: str, address: str, namespace: str, store: Store, as_json: bool, **options: Any
) -> None:
    """Run the agent's share of the runs that Temporal schedules.

    On SIGTERM or Ctrl-C the runs stop at safe points, and other workers take them over.
    """
    from safepoint.adapters import temporal

    agent = load_agent(target, store)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("safepoint").setLevel(logging.INFO)

    def announce(state: str) -> None:
        if as_json:
            print_json({"worker": state, "task_queue": options["task_queue"]})
        else:
            click.echo(f"The worker for task queue {options['task_queue']!r} is {state}.")

    async def serve() -> None:
        await internals.store_of(agent).load_checkpoint(
            ""
        )  # a bad store is an error now, not in each run
        serving = temporal.worker(await _connect(address, namespace), agent, **options)
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        try:
            async with serving:
                announce("ready")
                await stop.wait()
                announce("draining")
        except RuntimeError as error:
            raise SafepointError(f"Temporal refused the worker: {error}") from None
        announce("stopped")

    asyncio.run(serve())


@click.command()
@click.argument("prompt", required=False)
@click.option("--run-id", metavar="ID", help="The run to resume, or a new id. Default: random.")
@click.option("--wait", is_flag=True, help="Wait for the end, and exit as `run` would.")
@click.option("--agent", "target", metavar="MODULE:NAME", help="The workers', to validate --edit.")
@answer_options
@_shared_options
def submit(
    prompt: str | None,
    run_id: str | None,
    wait: bool,
    target: str | None,
    answer: Sequence[str],
    approve: Sequence[str],
    deny: Sequence[str],
    edit: Sequence[str],
    address: str,
    namespace: str,
    task_queue: str,
    store: Store,
    as_json: bool,
) -> None:
    """Start a run on the workers, or resume one there, and print its id."""
    from safepoint.adapters import temporal

    if prompt is None and run_id is None:
        raise Refused("give a PROMPT for a new run, or the --run-id of one to resume")
    if run_id is not None and not run_id.strip():
        raise Refused("--run-id is blank")
    text = None if prompt is None else read_prompt(prompt)
    answers = read_answers(answer, approve, deny, edit)
    agent = None if target is None else load_agent(target, store)
    store = store if agent is None else internals.store_of(agent)

    async def send() -> int:
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError

        client = await _connect(address, namespace)
        try:
            handle = await temporal.submit(
                client,
                store,
                text,
                run_id=run_id,
                answers=answers,
                task_queue=task_queue,
                agent=agent,
            )
        except Refused as error:
            raise Refused(for_command_line(str(error))) from None
        except RPCError as error:
            raise SafepointError(
                f"the run is saved, but Temporal did not take it ({error}); find it with "
                "`safepoint runs`, and submit its --run-id alone"
            ) from None
        submitted = run_id or handle.id  # a random id is also its workflow's
        if not wait:
            if as_json:
                print_json({"run_id": submitted, "workflow_id": handle.id})
            else:
                click.echo(visible(submitted))
            return 0
        cause: BaseException | None = None
        try:
            await handle.result()
        except WorkflowFailureError as error:
            cause = error.cause.__cause__ or error.cause
        return await _report(store, submitted, cause, as_json)

    raise click.exceptions.Exit(asyncio.run(send()))


async def _report(store: Store, run_id: str, cause: BaseException | None, as_json: bool) -> int:
    result = await Runs(store).result(run_id)
    code = EXIT_CODES.get(result.status, FAILED)
    if as_json:
        print_json(result_json(result))
    else:
        lines = [result.text, f"Run {run_id}: {result.status}."]
        lines += ["\n  ".join([f"? {q.question}", *ways_to_answer(q)]) for q in result.questions]
        lines += [*waits.lines(result), *notes(result)]
        click.echo(visible("\n".join(filter(None, lines))))
    if code == FAILED:
        complain(f"the workflow ended before the run did: {cause}")
    return code
