"""Who may use the page: only a browser that was given its token."""

import html
import secrets
import webbrowser
from dataclasses import dataclass
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_REFUSAL = "Open the whole address that `driftguide studio` printed, with its token."


@dataclass(frozen=True)
class TokenGuard:
    """Middleware that admits a request with the token in its address or in its cookie."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        # A host's ports share their cookies, so two studios need two names.
        cookie = f"driftguide-{request.url.port}"
        # For the same reason, a page on another port could otherwise act with ours.
        own_origin = request.headers.get("origin") in (None, f"http://{request.url.netloc}")

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Strict would hold it back from a page that was opened by a link or by the redirect file.
                header = f"{cookie}={self.token}; Path=/; HttpOnly; SameSite=Lax"
                message["headers"] = [*message.get("headers", []), (b"set-cookie", header.encode())]
            await send(message)

        if self._is_token(request.query_params.get("token", "")):
            await self.app(scope, receive, send_with_cookie)
        elif own_origin and self._is_token(request.cookies.get(cookie, "")):
            await self.app(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, status_code=403)(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self.token.encode())


def open_in_browser(address: str, private_folder: Path) -> None:
    """By way of a file, as other accounts can read a browser's command line."""
    redirect = private_folder / "open.html"
    redirect.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">')
    webbrowser.open(redirect.as_uri())
