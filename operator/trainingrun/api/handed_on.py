"""The file in which a step hands parameters on. The agent reports it, so the operator never reads storage."""

from typing import Annotated, Any

from pydantic import Field

from trainingrun.api.agent_plan import PARAMETERS_FILE
from trainingrun.api.base import Model, Obj, Parameter
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.merge import tidy
from trainingrun.api.sweep import ParameterName

MAX_PARAMETERS = 200


class _File(Model):
    parameters: Annotated[dict[ParameterName, Parameter], Field(max_length=MAX_PARAMETERS)]


def checked(content: Any) -> Obj | str:
    """The parameters, or what is wrong with them."""
    try:
        parse(_File, {"parameters": content}, root=())
    except InvalidSpec as invalid:
        return f"Its {PARAMETERS_FILE} is not valid: {invalid}."
    parameters: Obj = tidy(content)
    return parameters
