"""The templates, and the one place where values become HTML."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from trainingrun import __version__
from trainingrun.api.base import scalar_text
from trainingrun.client.durations import age, span
from trainingrun.client.text import short_number, visible
from trainingrun.client.views import ObjectView
from trainingrun.storage.files import human_size


def address(path: str, query: Mapping[str, object] | None = None, **changes: object) -> str:
    """Empty values are left out, and a list repeats its name."""
    pairs = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return f"{path}?{urlencode(pairs, doseq=True)}" if pairs else path


def address_of(each: ObjectView, below: str = "") -> str:
    section = "schedules" if "template" in each.body.get("spec", {}) else "runs"
    return f"/{section}/{quote(each.namespace, safe='')}/{quote(each.name, safe='')}{below}"


def references(runs: Sequence[ObjectView]) -> list[str]:
    return [f"{run.namespace}/{run.name}" for run in runs]


def _shown(value: object) -> object:
    """Jinja escapes markup after this."""
    return "" if value is None else value if isinstance(value, Markup) else visible(str(value))


def _with_commands(message: str | None) -> Markup:
    """Messages put commands between backticks."""
    pieces = re.split("`([^`]+)`", visible(message or ""))
    return Markup("").join(
        Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in enumerate(pieces)
    )


def _web_address(text: str | None) -> str | None:
    return text if text and text.startswith(("http://", "https://")) else None


def _until(moment: datetime) -> str:
    return span((moment - datetime.now(UTC)).total_seconds())


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("trainingrun.ui"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"address": address, "version": __version__}
TEMPLATES.filters |= {
    "address": address_of,
    "age": age,
    "commands": _with_commands,
    "count": "{:,}".format,
    "hours": lambda seconds: f"{seconds / 3600:,.2f}",
    "number": short_number,
    "percent": lambda share: "" if share is None else f"{share:.0%}",
    "references": references,
    "scalar": scalar_text,
    "size": human_size,
    "span": span,
    "until": _until,
    "web_address": _web_address,
}
