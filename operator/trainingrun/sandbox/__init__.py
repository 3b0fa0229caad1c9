"""A disposable local cluster that needs no root, no Docker and no system change."""


class SandboxError(Exception):
    """The sandbox cannot do what was asked; the message names the cause and the fix."""
