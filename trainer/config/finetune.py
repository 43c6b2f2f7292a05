"""The config section `finetune`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mxbase.components import absolute
from mxbase.options import Names, Options


class FinetuneOptions(Options):
    """The config section `finetune`."""

    checkpoint: Annotated[str, AfterValidator(absolute)] = Field(
        description="A run folder, a prefix or a `.params` file. Without `model`, its own symbol is trained."
    )
    epoch: int | Literal["latest", "best"] | None = Field(None, description="Which one of a series; unset, the latest.")
    cut: str | None = Field(None, description="Drop what follows this layer, and add a fresh classifier.")
    reinitialize: Names = Field((), description="Globs of parameters that start afresh: missing or reshaped ones.")
    freeze: Names = Field((), description="Globs of parameters that stay as loaded; `!glob` takes some back out.")
    lr_scale: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, description="Glob to a factor on the learning rate; of several matches, the last counts."
    )
