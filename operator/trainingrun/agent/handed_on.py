"""Reads the parameters that a step leaves in its output, for the termination message."""

import json
from pathlib import Path
from typing import Any

from trainingrun.api.agent_plan import PARAMETERS_FILE

# Without spaces. A termination message has room for little more.
MAX_BYTES = 1024
_MAX_FILE_BYTES = 64 * 1024
TOO_LARGE = f"Its {PARAMETERS_FILE} is too large; the limit is {MAX_BYTES} bytes, not counting spaces."


def read_parameters(path: Path | None) -> dict[str, Any]:
    """What to add to the report. A bad file fails only the step that asks for it."""
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            return {"parametersError": TOO_LARGE}
        parameters = json.loads(content)
        compact = json.dumps(parameters, separators=(",", ":"), ensure_ascii=False).encode()
    except (OSError, ValueError, RecursionError) as error:
        return {"parametersError": f"Its {PARAMETERS_FILE} cannot be read as JSON: {str(error)[:100]}."}
    return {"parameters": parameters} if len(compact) <= MAX_BYTES else {"parametersError": TOO_LARGE}
