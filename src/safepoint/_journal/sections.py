"""The sections of a run's state record that the host sets, and the journal therefore holds (R2)."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from safepoint._journal import records
from safepoint._journal.records import Record

LAST_MOMENT = 253_402_300_799_000  # the end of the year 9999, past which no datetime exists

Count = Annotated[int, Field(ge=0, strict=True)]


class Section(BaseModel):
    """Its JSON leaves out every null and every empty list."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_serializer(mode="wrap")
    def _without_blanks(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value not in (None, [])}


class PromptState(Section):
    composer_version: str | None = None
    section_flags: str | None = None
    section_lengths: str | None = None
    section_layout: str | None = None


class MemoryState(Section):
    external_memory_injected: bool = False
    compression_events_count: Count = 0
    last_compression_at: AwareDatetime | None = None
    overflow_recovery_total: Count = 0
    overflow_recovery_consecutive: Count = 0


def host_record(
    *, prompt: Mapping[str, Any] | None = None, memory: Mapping[str, Any] | None = None
) -> Record:
    """The record that replaces each section that is given."""
    return records.host(
        None if prompt is None else _checked("prompt", PromptState, prompt),
        None if memory is None else _checked("memory", MemoryState, memory),
    )


def _checked(name: str, section: type[Section], given: Mapping[str, Any]) -> Record:
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(given).__name__}")
    for field in given:
        if field not in section.model_fields:
            known = ", ".join(section.model_fields)
            raise ValueError(f"{name} has no field {field!r}; its fields are {known}")
    try:
        checked = section.model_validate(dict(given))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{name}.{fault['loc'][0]}: {fault['msg']}") from None
    return {
        field: value.isoformat() if isinstance(value, datetime) else value
        for field, value in checked
        if value is not None
    }
