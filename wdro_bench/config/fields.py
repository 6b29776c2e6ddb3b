"""The kinds of value that settings take, in the spellings that people type."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainSerializer,
)
from pydantic_core import CoreSchema, core_schema

from wdro_bench.files import user_path


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


@dataclass(frozen=True)
class NoneSpelt:
    """An annotation: this word is read as None, and None is written as this word."""

    word: str

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(
            lambda value: None if str(value).lower() == self.word else value,
            handler(kind),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value: self.word if value is None and self.word != "none" else value
            ),
        )


All, Auto, Unset = NoneSpelt("all"), NoneSpelt("auto"), NoneSpelt("none")


def noise_level(value: Any) -> float:
    text = str(value).strip()
    percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError("give a fraction or a percentage, such as 0.01 or 1%") from None
    if not percent and 1 <= number <= 100:
        raise ValueError(
            f"noise is a fraction from 0 to 1. For {number:g} percent write {number:g}% or "
            f"{number / 100:g}; for the whole image write 100%"
        )
    level = number / 100 if percent else number
    if not 0 <= level <= 1:
        raise ValueError("noise is a fraction from 0 to 1, such as 0.01 or 1%")
    # Six digits, as results print them: 0.7% and 0.007 are then one level.
    return abs(float(f"{level:g}"))


def noise_levels(value: Any) -> tuple[float, ...]:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(sorted({noise_level(one) for one in values} - {0}))


Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_boolean)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[NonNegative, Field(gt=0)]
Fraction = Annotated[NonNegative, Field(le=1)]
Decay = Annotated[NonNegative, Field(lt=1)]
Exponent = Annotated[
    float,
    Field(ge=1),
    BeforeValidator(_not_boolean),
    PlainSerializer(lambda value: "inf" if value == math.inf else value),
]
NoiseLevels = Annotated[
    tuple[float, ...],
    BeforeValidator(noise_levels),
    PlainSerializer(lambda levels: ["100%" if level == 1 else level for level in levels]),
]
UserPath = Annotated[Path, AfterValidator(user_path)]
DataPath = Annotated[UserPath, AfterValidator(Path.absolute)]
"""Stored with the run, for commands that start in another folder."""
