"""A method: a perturbation plus a penalty, each built in or the user's own."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from wdro_bench.config.fields import Count, Exponent, Fraction, NonNegative, Positive, Section
from wdro_bench.config.targets import Target
from wdro_bench.errors import suggest


class Piece(NamedTuple):
    kind: str
    """The class in `wdro_bench.objective`."""
    keys: tuple[str, ...]
    """The `method.*` keys that it takes, in the order of its arguments."""


PIECES = {
    "penalty": {
        "squared": Piece("SquaredGradient", ("gamma",)),
        "wasserstein": Piece("Wasserstein", ("radius", "p", "norm")),
    },
    "perturbation": {
        "mixup": Piece("Mixup", ("mixup_alpha",)),
        "masking": Piece("Masking", ("rate",)),
        "salt_pepper": Piece("SaltPepper", ("rate",)),
        "adversarial": Piece("Adversarial", ("size", "norm", "inner_steps")),
        "virtual": Piece("VirtualAdversarial", ("size", "norm", "inner_steps")),
        "wrm": Piece("RobustSurrogate", ("multiplier", "inner_steps")),
    },
}
PIECE_KEYS = {key for pieces in PIECES.values() for piece in pieces.values() for key in piece.keys}


def _piece(role: str) -> BeforeValidator:
    def check(value: Any) -> Any:
        if isinstance(value, dict):
            if "_target_" not in value:
                raise ValueError(f"a {role} of your own needs a _target_")
        elif str(value).lower() == "none":
            return None
        elif str(value) not in PIECES[role]:
            raise ValueError(f"unknown {role}. {suggest(str(value), PIECES[role])}")
        return value

    return BeforeValidator(check)


class Method(Section):
    label: str
    """The name that was typed, with any setting that differs from that name's file."""
    weight_decay: NonNegative
    smoothing: Fraction
    penalty: Annotated[str | Target | None, _piece("penalty")] = None
    perturbation: Annotated[str | Target | None, _piece("perturbation")] = None
    gamma: NonNegative | None = None
    radius: NonNegative | None = None
    p: Exponent | None = None
    norm: Exponent | None = None
    mixup_alpha: Annotated[Positive, Field(ge=1e-6)] | None = None
    rate: Fraction | None = None
    size: NonNegative | None = None
    inner_steps: Annotated[Count, Field(le=1000)] | None = None
    multiplier: Positive | None = None
    test_filter: Literal["median"] | None = None
    step_multiple: Annotated[Count, Field(le=100)] | None = None
    """Train for this many times `steps`: for a baseline that is given more compute."""

    @model_validator(mode="after")
    def _keys_match_pieces(self) -> Self:
        needed = {
            key: f"{role} {name}"
            for role, pieces in PIECES.items()
            if isinstance(name := getattr(self, role), str)
            for key in pieces[name].keys
        }
        # By interpolation, to a piece of the user's own.
        own = [piece for piece in (self.penalty, self.perturbation) if isinstance(piece, Target)]
        passed_on = [value for piece in own for value in piece.model_dump().values()]
        for key in sorted(PIECE_KEYS):
            given = getattr(self, key) is not None
            if key in needed and not given:
                raise ValueError(f"the {needed[key]} needs a value: add +method.{key}=VALUE")
            if given and key not in needed and getattr(self, key) not in passed_on:
                raise ValueError(
                    f"method.{key} would have no effect, as neither the penalty nor the "
                    "perturbation takes it. Leave it out, or set it to null"
                )
        return self
