"""The process that chooses Bayesian trials. It starts when a sweep asks, and ends when none has for a while.

In a thread, Optuna would hold the interpreter's lock against the event loop, and its memory for good.
"""

import asyncio
import contextlib
import json
import logging
import os
import sys

from trainingrun.api.results import ExternalError
from trainingrun.lifecycle.plan import SuggestPoints

log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
_PATIENCE = 120.0
# NumPy's BLAS would start a thread for each core of the node.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Sampler:
    def __init__(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def suggest(self, task: SuggestPoints) -> tuple[int, ...] | ExternalError:
        request = {"sweep": task.sweep.to_json(), "status": task.status.to_json(), "count": task.count}
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            answer = None
            try:
                answer = json.loads(await asyncio.wait_for(self._exchange(json.dumps(request)), _PATIENCE))
            except (OSError, ValueError) as error:
                log.warning("The sampler gave no answer, and will be started again: %r", error)
            finally:
                # An answer that came late would be taken for the next request's.
                if answer is None:
                    self.stop()
            self._idle = asyncio.get_running_loop().call_later(self._idle_seconds, self.stop)
        if answer is None:
            return ExternalError(
                "SamplerFailed", "the sampler gave no answer. The operator's log has the cause."
            )
        return tuple(answer["points"]) if "points" in answer else ExternalError("NoSampler", answer["error"])

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            assert process.stdin
            process.stdin.close()

    async def _exchange(self, request: str) -> bytes:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "trainingrun.tuning"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
            )
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(f"{request}\n".encode())
        await process.stdin.drain()
        return await process.stdout.readline()
