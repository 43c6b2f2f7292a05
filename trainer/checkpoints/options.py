"""The config section `checkpoint`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from mxbase.options import Options


class CheckpointOptions(Options):
    """When to save, and what to keep."""

    every_epochs: int = Field(1, ge=1, description="Save after every so many epochs, and after the last.")
    every_steps: int | None = Field(None, ge=1, description="Also save inside epochs, every so many updates.")
    every_minutes: float | None = Field(None, gt=0, description="Also save inside epochs, this long after a save.")
    keep: Literal["all"] | Annotated[int, Field(ge=1)] = Field(
        "all", description="How many of the newest epochs stay; the best always does."
    )
    best: str | None = Field(
        None, description="The metric that picks the best epoch; unset, that of `early_stopping`, or else the first."
    )

    @field_validator("keep", mode="before")
    @classmethod
    def _all_or_a_count(cls, keep: Any) -> Any:
        if keep != "all" and not (isinstance(keep, int) and keep >= 1):
            raise ValueError("write `all`, or a number from 1 up")
        return keep
