"""What an informer concludes when the API server refuses a kind that the operator can do without."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from trainingrun.controller import informer
from trainingrun.controller.kube import QUOTAS, ApiError


class RefusingServer:
    """Fails each request with the next code, or for 0 lists one object. With none left, it stops the informer."""

    def __init__(self, codes):
        self.codes = codes

    def answer(self):
        if not self.codes:
            raise asyncio.CancelledError
        if code := self.codes.pop(0):
            raise ApiError(code, "refused")

    async def call(self, *_):
        self.answer()
        return {"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"uid": "a"}}]}

    @asynccontextmanager
    async def open(self, *_, **__):
        self.answer()
        yield


@pytest.mark.parametrize(
    ("codes", "keep", "served", "cached"),
    [
        pytest.param([403], False, False, False, id="never allowed"),
        pytest.param([0, 403, 403], False, True, True, id="a restarting API server"),
        pytest.param([0] + [403] * 61, False, False, False, id="a right taken away"),
        pytest.param([0] + [403] * 61, True, False, True, id="a right to jobs taken away"),
        pytest.param([0, 404], True, False, False, id="a deleted CRD"),
    ],
)
async def test_only_a_lasting_refusal_makes_a_kind_absent(monkeypatch, codes, keep, served, cached):
    monkeypatch.setattr(informer, "_ERROR_PAUSE", 0)
    monkeypatch.setattr(informer, "_ABSENT_PAUSE", 0)
    cache, answers = set(), []
    watch = informer.Informer(
        kube=RefusingServer(codes),
        kind=QUOTAS,
        namespace=None,
        timeout=1,
        selector={},
        changed=lambda body, _: cache.add(body["metadata"]["uid"]),
        before_list=lambda: cache.intersection_update,
        on_served=answers.append,
        on_unavailable=lambda _: None,
        keep_if_refused=keep,
    )
    with pytest.raises(asyncio.CancelledError):
        await watch.run()
    assert (answers[-1], bool(cache)) == (served, cached)
