"""The daemon's certificate, which is read again when it is renewed."""

import logging
import os
import ssl

import trio

from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")


class Tls:
    def __init__(self, certificate: str, key: str | None) -> None:
        self.certificate = os.path.abspath(os.path.expanduser(certificate))
        self._key = os.path.abspath(os.path.expanduser(key or certificate))
        self._stamps, self._context = self._stamp(), self._load()

    def wrap(self, stream: trio.SocketStream) -> trio.abc.Stream:
        if (stamps := self._stamp()) != self._stamps:
            self._stamps = stamps
            try:
                self._context = self._load()
            except Refused as refusal:  # one of the two files may be new and the other not yet
                logger.warning("The old certificate stays in use. %s", refusal)
        return trio.SSLStream(stream, self._context, server_side=True, https_compatible=True)

    def _stamp(self) -> list[float]:
        return [os.path.getctime(it) for it in (self.certificate, self._key) if os.path.exists(it)]

    def _load(self) -> ssl.SSLContext:
        def no_passphrase() -> str:
            raise Refused("config", f"The key {self._key} has a passphrase. Give the daemon one without.")

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self._key, no_passphrase)
        except OSError as error:
            why = "they are not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise Refused("config", f"Cannot use the certificate {self.certificate} with {self._key}: {why}.") from None
        return context
