"""Reads a long answer of the API server line by line, as of a watch or a followed log."""

from collections.abc import AsyncIterator

import aiohttp

from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.login import Login

# A progress bar may never end its line.
_LONGEST_LINE = 4 << 20
_UNTIMED = aiohttp.ClientTimeout(total=None, sock_connect=10)


async def streamed_lines(login: Login, path: str, **query: str) -> AsyncIterator[str]:
    """Raises one of the API's REQUEST_ERRORS."""
    client = login.client
    _, url, headers, _, _ = await client.param_serialize(
        "GET", path, query_params=list(query.items()), auth_settings=["BearerToken"]
    )
    answer = await client.call_api("GET", url, headers, None, _request_timeout=_UNTIMED)
    async with answer.response as response:
        if response.status >= 300:
            is_status = response.content_type == "application/json"
            raise ApiError(response.status, await response.json() if is_status else {})
        rest = b""
        async for chunk in response.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            for line in lines:
                yield line.decode(errors="replace")
        if rest:
            yield rest.decode(errors="replace")
