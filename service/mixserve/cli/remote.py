"""Lets a server do the work."""

import ssl
from collections.abc import Iterator

from mixserve.cli.engine import Failure, Fields, TableFile
from mixserve.client import Client, InvalidRequest, MixserveError
from mixserve.client.bodies import Upload, body_of
from mixserve.client.calls import Call
from mixserve.core import InputError


class Remote:
    def __init__(self, url: str) -> None:
        self._url = url

    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterator[bytes]:
        # Plain HTTP needs no root certificates, which are slow to load. This context trusts nobody.
        verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self._url.startswith("http://") else True
        try:
            body = body_of({**fields, "data": Upload(*table)} if table else fields)
            with Client(self._url, verify=verify) as client:
                yield from client.stream(Call(route, body, bytes, media_type))
        except InvalidRequest as error:
            raise InputError(str(error)) from None
        except MixserveError as error:
            raise Failure(str(error)) from None
