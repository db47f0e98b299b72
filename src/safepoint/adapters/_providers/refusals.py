"""Reads from a server's refusal what it demands, and which part of the request it is about."""

import re
from enum import Enum, Flag, auto

from safepoint._errors import will_recur
from safepoint._failures import classify, words_of
from safepoint.adapters._providers.files import Files

_REFUSALS = (400, 404, 422)  # a stored item that has expired gives 404


class Quirk(Flag):
    """What one server demands of every request. A model object remembers those that it met."""

    SHORT_IDS = auto()
    NO_USER_AFTER_TOOL = auto()
    REASONING_ON_EVERY_REPLY = auto()
    SIGNATURE_ON_EVERY_CALL = auto()
    NO_STREAM_OPTIONS = auto()
    NO_CACHE_CONTROL = auto()
    NO_IMAGES = auto()
    NO_PDFS = auto()
    NO_FILES_IN_RESULTS = auto()


class Fault(Enum):
    BAD_FILE = auto()
    TOO_MANY_FILES = auto()
    THINKING = auto()
    TURN_WITHOUT_THINKING = auto()
    UNKNOWN = auto()


_SIGNS = {
    Quirk.SHORT_IDS: "tool call id was|length of 9",
    Quirk.NO_USER_AFTER_TOOL: r"role \W*user\W* after role \W*tool|roles must alternate",
    Quirk.REASONING_ON_EVERY_REPLY: "reasoning_content",
    Quirk.SIGNATURE_ON_EVERY_CALL: "thought.signature",
    Quirk.NO_STREAM_OPTIONS: "stream_options",
    Quirk.NO_CACHE_CONTROL: "cache_control",
    Quirk.NO_IMAGES: (
        r"image input is not supported|(not|that) support image input|not a multi.?modal"
        r"|image_url is only supported|unknown variant \W*image_url"
    ),
    Quirk.NO_PDFS: (
        r"input_file\W* is not supported|(not|that) support (pdf|file) input"
        r"|unknown variant \W*file"
    ),
    Quirk.NO_FILES_IN_RESULTS: r"output of tool call should be \W*input text",
}
_ABOUT_FILES = Quirk.NO_IMAGES | Quirk.NO_PDFS | Quirk.NO_FILES_IN_RESULTS
_UNKNOWN_FIELD = re.compile("unsupported|not permitted|not allowed|unknown|unrecognized")
_ABOUT_THINKING = re.compile("thinking|signature|reasoning|encrypted")
_MUST_THINK_FIRST = re.compile(r"must start with a thinking block|expected \W*thinking\W* or")
_A_FILE = re.compile(
    r"(?<![a-z])(image|pdf|file|document|media|base64|vision|multi.?modal)s?(?![a-z])"
    r"|content\[\]\.type"
)
_IS_BAD = re.compile("invalid|support|corrupt|decod|pars|process|load|exceed|too.(large|small)")
_TOO_MANY = re.compile(r"(many|much).(image|file|media)|(most|maximum of|than) \d+ (image|pdf)")


def diagnose(error: Exception, files: Files, request_size: int) -> Fault | None:
    """What is wrong with the request. None if no repair is meant for this error."""
    words, status = words_of(error), getattr(error, "status_code", 200)
    if will_recur(error):
        return None
    about_a_file = bool(files.all) and bool(_A_FILE.search(words) or learn(words) & _ABOUT_FILES)
    if status == 413 and "token" not in words:  # clipping the text cures it, unless files fill it
        if 2 * files.size > request_size:
            return Fault.TOO_MANY_FILES
        return Fault.BAD_FILE if about_a_file else None
    if classify(error).too_long:
        return None
    # A gateway may have answered 200 before its own provider refused, and llama-server says 500.
    if about_a_file and (
        status in (*_REFUSALS, 415) or (status in (200, 500) and _IS_BAD.search(words))
    ):
        return Fault.TOO_MANY_FILES if _TOO_MANY.search(words) else Fault.BAD_FILE
    if status in (*_REFUSALS, 200) and _ABOUT_THINKING.search(words):
        return Fault.TURN_WITHOUT_THINKING if _MUST_THINK_FIRST.search(words) else Fault.THINKING
    return Fault.UNKNOWN if status in _REFUSALS else None


def learn(refusal: str, quirks: Quirk | None = None) -> Quirk:
    """The quirks so far, corrected by the words of one more refusal."""
    quirks = quirks or Quirk(0)
    for quirk, sign in _SIGNS.items():
        if re.search(sign, refusal):
            quirks |= quirk
    if _UNKNOWN_FIELD.search(refusal):
        if "reasoning_content" in refusal:
            quirks &= ~Quirk.REASONING_ON_EVERY_REPLY
        if "extra_content" in refusal:
            quirks &= ~Quirk.SIGNATURE_ON_EVERY_CALL
    return quirks
