"""A recipe says what to train, and for how long. Each is one small TOML file in `recipes/`."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Count

from cxrelay.errors import CxrelayError
from cxrelay.model.manifest import Purpose

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
RULES = ("vote", "average", "weighted", "stacker", "bagging", "logistic", "svm", "knn")


class Committee(NamedTuple):
    """A rule over every member, or over the most accurate few."""

    rule: str
    size: int | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        if not (match := re.fullmatch(rf"({'|'.join(RULES)})(?: of ([1-9]\d*))?", name)):
            raise ValueError(f"{name!r} is not RULE or 'RULE of N'. Rules: {', '.join(RULES)}")
        return cls(match[1], int(match[2]) if match[2] else None)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Stage(Table):
    epochs: Positive
    rate: Positive
    batch: int = Field(32, ge=8)


class Plan(Table):
    stem: Stage
    members: Stage
    distillation: Weight  # of copying a teacher's maps, against that of the truth
    label_weight: Weight = 1  # of the labels' loss, for the stem and the members
    dead_cost: Weight = 0  # wakes the channels that the cost of non-zeros has switched off


class Round(Plan):
    teacher: Stage
    hint: Weight  # of copying the first teacher's inner layers


class TuningPlan(Plan):
    recall: Stage  # after the stem's, with the parent as its teacher


class StemRecipe(Table):
    """What every recipe says that writes a bundle with a stem of its own."""

    purpose: Purpose = Field("general", repr=False)  # no checkpoint depends on it
    focus: dict[str, Weight]  # the members that learn by focal loss, each with its exponent
    lung_steps: Count
    view_check_steps: Count
    byte_budget: Positive  # for the mean of the coded features; a message adds 38 bytes
    byte_cost: Weight
    nonzero_budget: Weight  # free below this, or the stem goes on to switch channels off
    nonzero_cost: Weight


class BundleRecipe(StemRecipe):
    """Teachers, then a stem and a head that learn from them, then members on that stem."""

    kind: Literal["bundle"]
    teachers: tuple[str, ...] = Field(min_length=1)  # the first also gives hints
    teacher_rates: dict[str, Positive]  # the share of the rate, for those that need a lower one
    teacher_side: int = Field(ge=32, le=1024, multiple_of=32)
    members: tuple[str, ...] = Field(min_length=1)
    echoes: Count  # how often a student learns from each batch that the teachers have read
    first: Round  # leaves one source out
    second: Round  # carries on with them all


class FineTuning(StemRecipe):
    """Another bundle's stem and head, and then its members, trained further."""

    kind: Literal["fine-tuning"]
    plan: TuningPlan


class Head(Table):
    """What follows a backbone, in this order."""

    convolution: int = Field(0, ge=0)  # the width of a 3 x 3 layer, if there is one
    flat: bool = False  # one layer reads every cell of the grid, in place of all that is below
    dense: tuple[Count, ...] = ()
    dropout: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = ()  # after each dense layer
    norm: bool = False


class Phase(Table):
    share: Positive = 1  # of the epochs
    batch: Count
    rate: Positive
    coarse: bool = False  # learn only whether a film is normal


class PaperRecipe(Table):
    combiners: tuple[str, ...] = Field(min_length=1)  # the first decides
    emphasis: dict[str, Positive] = Field({})  # extra weight on a label, when a combiner is fitted

    @field_validator("combiners")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            Committee.named(name)
        return names


class Ensemble(PaperRecipe):
    """Networks that each learn alone, and rules that combine them."""

    kind: Literal["networks"] = "networks"
    members: tuple[str, ...] = Field(min_length=1)
    side: int = Field(224, ge=32, le=1024)
    fuzzy_colour: bool = False
    head: Head
    frozen: bool = False  # a pretrained backbone stays as it is, so its features are made once
    epochs: Positive
    phases: tuple[Phase, ...] = Field(min_length=1)
    patience: Count | None = None  # epochs with no better loss on val, before stopping early
    undersample: bool = False
    class_weights: bool = False
    teachers: dict[str, str] = Field({})  # a member, and the earlier one that it learns from


class Textures(PaperRecipe):
    """Bags of classifiers on a CT slice's features, a fine-tuned network, and a meta-model."""

    kind: Literal["textures"]
    backbone: str  # gives the CNN features, as it was published
    network: str  # is fine-tuned on the slices
    epochs: Positive
    clusters: Count  # at most, in each family
    selected: float = Field(gt=0, le=1)  # the share of the clusters that is kept


type Recipe = BundleRecipe | FineTuning | Ensemble | Textures
KINDS: dict[str, type[Recipe]] = {
    "bundle": BundleRecipe,
    "fine-tuning": FineTuning,
    "networks": Ensemble,
    "textures": Textures,
}


def read_recipe(name: str, changes: Sequence[str] = (), *, gpu: bool = False) -> Recipe:
    """`changes` are the user's, as KEY=VALUE. With `gpu`, the file's own [gpu] table counts too."""
    fields = _read_file(name, gpu=gpu)
    kind = KINDS[fields.get("kind", "networks")]
    for change in changes:
        key, _, text = (part.strip() for part in change.partition("="))
        *tables, last = key.split(".")
        place = fields
        for table in tables:
            place = place.setdefault(table, {})
            if not isinstance(place, dict):
                raise CxrelayError(f"--set {change}: {table} has no keys. Set it as a whole.")
        place[last] = _value(text, listed=isinstance(place.get(last), list))
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise CxrelayError(
            f"--set {'.'.join(map(str, fault['loc']))}: {fault['msg']}. "
            f"The keys of {name} are {', '.join(kind.model_fields)}."
        ) from error


def _read_file(name: str, *, gpu: bool = False) -> dict[str, Any]:
    fields = tomllib.loads(RECIPES[name].read_text("utf-8"))
    for_gpu = fields.pop("gpu", {})
    base = _read_file(fields.pop("extends")) if "extends" in fields else {}
    return _merged(_merged(base, fields), for_gpu if gpu else {})


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def _value(text: str, *, listed: bool) -> Any:
    """TOML, or else bare words, as a shell leaves them."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        words = [word.strip() for word in text.strip("[]").split(",")]
        return words if listed else text
    return [value] if listed and not isinstance(value, list) else value
