"""Keeps out everybody but the user's own browser: other users of the machine, and other sites in that browser."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LOOPBACK = ("127.0.0.1", "localhost")
_NO_TOKEN = "Open the address that `trainingrun ui` printed, with its token."


def guard(token: str, port: int) -> Middleware:
    # Browsers do not keep the cookies of different ports apart.
    cookie = f"trainingrun-{port}"

    def is_token(given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), token.encode())

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any port, so that a tunnel may end on another.
        host = request.headers.get("Host", "")
        name, _, through = host.partition(":")
        if name not in _LOOPBACK or not (through or "0").isdecimal():
            raise web.HTTPForbidden(text="The dashboard answers only to 127.0.0.1 and localhost.")
        origin = request.headers.get("Origin")
        if origin != f"http://{host}" and (origin is not None or request.method not in ("GET", "HEAD")):
            raise web.HTTPForbidden(text="The dashboard takes requests only from its own pages.")
        if is_token(request.query.get("token", "")) and request.method == "GET":
            # So that the token stays out of links that are copied. Two slashes would name another host.
            moved = web.HTTPSeeOther("/" + str(request.rel_url.without_query_params("token")).lstrip("/"))
            moved.set_cookie(cookie, token, httponly=True, samesite="Lax")
            raise moved
        if not is_token(request.cookies.get(cookie, "")):
            raise web.HTTPUnauthorized(text=_NO_TOKEN)
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-cache")
