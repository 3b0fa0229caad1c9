"""The base model and the scalar types that the API is made of."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    StrictInt,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

# A Kubernetes object, or part of one, as JSON.
Obj = dict[str, Any]

SCHEMALESS = "x-kubernetes-preserve-unknown-fields"


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
    )

    def to_json(self) -> Obj:
        """The model as it is written in a manifest, without what is left at its default."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Record(Model):
    # A status written by a later release must still open.
    model_config = ConfigDict(extra="ignore")

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Keyed:
    """Marks a list whose items are told apart by one field; the API server refuses duplicates."""

    key: str = "name"

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Obj:
        return {**handler(schema), "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [self.key]}

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._unique).__get_pydantic_core_schema__(source, handler)

    def _unique(self, items: list[Any]) -> list[Any]:
        seen = set()
        for item in items:
            if (key := getattr(item, self.key)) in seen:
                raise ValueError(f"{key!r} appears twice; keep one")
            seen.add(key)
        return items


def rules(*pairs: tuple[str, str]) -> ConfigDict:
    """CEL rules for a model, as (rule, message). Each has its equivalent in Python, for offline checks."""
    checks: list[Any] = [{"rule": rule, "message": message} for rule, message in pairs]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": checks})


def scalar_text(value: "Parameter") -> str:
    """A scalar as a trainer sees it: `true`, `5`, `0.01`, `1e-05`. A list is shown as `[64, 32]`."""
    if isinstance(value, list):
        return f"[{', '.join(map(scalar_text, value))}]"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return format(Decimal(repr(value)).to_integral(), "f") if value else "0"
    return str(value)


def _scalar(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise ValueError("must be a string, number or boolean; put anything else in quotes")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("must be a finite number; put it in quotes to pass it as text")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    return value


def _parameter(value: Any) -> Any:
    if isinstance(value, list):
        if not all(isinstance(item, str | int | float) for item in value):
            raise ValueError("must be a list of strings, numbers and booleans; put anything else in quotes")
        return [_scalar(item) for item in value]
    if not isinstance(value, str | int | float):
        raise ValueError(
            "must be a string, number or boolean, or a list of those; put anything else in quotes"
        )
    return _scalar(value)


def _no_bare_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"needs a unit; {PATTERN_HELP[DURATION]}")
    return value


_ANY_SCALAR = WithJsonSchema({SCHEMALESS: True})
Scalar = Annotated[str | bool | int | float, BeforeValidator(_scalar), _ANY_SCALAR]
# A CRD has no unions, so only this tells the two apart in the reference and the editors' schema.
SCALAR_OR_LIST = "A string, number or boolean, or a list of those."
Parameter = Annotated[
    str | bool | int | float | list[Scalar],
    BeforeValidator(_parameter),
    WithJsonSchema({SCHEMALESS: True, "description": SCALAR_OR_LIST}),
]
# Text that people leave unquoted in YAML: `args: [--epochs, 5]`.
Text = Annotated[str, BeforeValidator(lambda value: scalar_text(_scalar(value))), _ANY_SCALAR]
# A large pod type. The API server checks it strictly when the job is created.
Schemaless = Annotated[Obj, WithJsonSchema({"type": "object", SCHEMALESS: True})]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Count = Annotated[StrictInt, Field(ge=0, le=10_000)]

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_LABEL = f"^{_LABEL}$"
DNS_NAME = rf"^{_LABEL}(\.{_LABEL})*$"
LABEL_VALUE = "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
DURATION = "^([0-9]{1,8}(d|h|m|s))+$"
HTTP_URL = r"^https?://[^\s/@?#]+(/[^\s?#]*)?$"
ABSOLUTE_PATH = "^/"
SHA256 = "^[0-9a-fA-F]{64}$"

# What each pattern means, for people.
PATTERN_HELP = {
    DNS_LABEL: "use lower-case letters, digits and '-'",
    DNS_NAME: "use lower-case letters, digits, '-' and '.'",
    LABEL_VALUE: "use letters, digits, '-', '_' and '.', and start and end with a letter or digit",
    DURATION: "write it like 90s, 1h30m or 2d",
    HTTP_URL: "write it like https://host/path, with no user name, password or query",
    ABSOLUTE_PATH: "start the path with /",
    SHA256: "give 64 hexadecimal digits",
}

ObjectName = Annotated[str, Field(pattern=DNS_NAME, max_length=253)]
LabelValue = Annotated[str, Field(pattern=LABEL_VALUE, max_length=63)]
Word = Annotated[str, Field(min_length=1, max_length=253)]
HttpUrl = Annotated[str, Field(pattern=HTTP_URL, max_length=1024)]
AbsolutePath = Annotated[str, Field(pattern=ABSOLUTE_PATH, max_length=1024)]
Duration = Annotated[str, Field(pattern=DURATION, max_length=20), BeforeValidator(_no_bare_number)]

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CENTURY = 100 * 365 * 86400


def duration(text: str) -> timedelta:
    if not re.fullmatch(DURATION, text):
        raise ValueError(f"{text!r} is not a duration: {PATTERN_HELP[DURATION]}")
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\w)", text))
    return timedelta(seconds=min(seconds, _CENTURY))  # so that adding it to a date cannot overflow


_QUANTITY = re.compile(r"\+?(\d{1,20}\.?\d{0,20}|\.\d{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d{1,2})?")
_FACTORS = {
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}


def quantity(text: str) -> Decimal:
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text!r} is not a quantity: write it like 0.5, 500m or 8Gi")
    number, suffix = match.groups()
    return Decimal(number) * _FACTORS[suffix] if suffix in _FACTORS else Decimal(text)


def quantity_text(amount: Decimal) -> str:
    if amount % 1:
        return f"{(amount * 1000).normalize():f}m"
    whole = (
        f"{amount // _FACTORS[unit]:.0f}{unit}"
        for unit in ("Gi", "Mi")
        if amount and not amount % _FACTORS[unit]
    )
    return next(whole, f"{amount:.0f}")


def _is_quantity(text: str) -> str:
    quantity(text)
    return text


Quantity = Annotated[Text, AfterValidator(_is_quantity), _ANY_SCALAR]
