"""Turns what a host says to a run into what the engine is given: prompts, histories and answers."""

from collections.abc import Iterable, Mapping, Sequence

from safepoint._checks import check_count, check_text
from safepoint._engine.inputs import Answer, Answers, Denial, Edited, Opening
from safepoint._errors import Refused
from safepoint._journal import limits
from safepoint._journal.content import Encoder, check_history, text_of
from safepoint._messages import Media, Message, Text
from safepoint._tools import policies
from safepoint._tools.policies import Deny, Edit

Prompt = str | Media | Sequence[str | Media]
GivenAnswers = Mapping[str, str | bool | Deny | Edit]


def read_prompt(what: str, prompt: Prompt, encoder: Encoder) -> tuple[str, list[object]]:
    """Its text, and its encoded parts if it has media."""
    parts = [prompt] if isinstance(prompt, Media) else prompt
    if not isinstance(parts, list | tuple):
        return check_text(what, parts), []
    if strangers := [each for each in parts if not isinstance(each, str | Media)]:
        raise TypeError(f"{what} may hold strings and Media, not {type(strangers[0]).__name__}")
    size = sum(len(each.data) for each in parts if isinstance(each, Media))
    if not size:
        return check_text(what, "\n".join(each for each in parts if isinstance(each, str))), []
    if size > limits.MEDIA_IN_A_MESSAGE:
        raise ValueError(
            f"the media of {what} have {size:,} bytes, and the limit for one message is "
            f"{limits.MEDIA_IN_A_MESSAGE:,} (32 MiB): send them in several"
        )
    kept = [each for each in parts if isinstance(each, Media) or each.strip()]
    content = [encoder.part(Text(each) if isinstance(each, str) else each) for each in kept]
    return text_of(content), content


def opening_with(
    prompt: Prompt | None, iterations: int | None = None, history: Iterable[Message] | None = None
) -> Opening:
    if prompt is None:
        if iterations is not None:
            raise Refused("iterations needs a prompt, which is the loop's objective")
        return Opening()
    encoder = Encoder()
    text, content = read_prompt("the prompt", prompt, encoder)
    if iterations is not None:
        iterations = check_count("iterations", iterations)
        if content:
            raise ValueError("a loop's objective is text; send the media in an earlier prompt")
    check_history(messages := [] if history is None else list(history), "the history")
    imported = list(map(encoder.message, messages))
    return Opening(
        prompt=text, iterations=iterations, content=content, history=imported, media=encoder.media
    )


def read_answers(answers: GivenAnswers | None) -> Answers:
    return {question_id: _read_answer(each) for question_id, each in dict(answers or {}).items()}


def _read_answer(answer: str | bool | Deny | Edit) -> Answer:
    if isinstance(answer, Deny):
        return Denial(answer.reason)
    return Edited(policies.text_of(answer.arguments)) if isinstance(answer, Edit) else answer
