"""Errors of outbound requests. Their messages hold no IP address, so they are safe to show to publishers."""

from crawlerd.errors import CrawlerdError


class NetError(CrawlerdError):
    retryable = True

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
        """May hold addresses or the server's own text, so it goes only to the operator's log."""


class Unreachable(NetError):
    """No connection was made, so nothing was sent."""


class UnknownHost(Unreachable):
    retryable = False


class TlsFailure(Unreachable):
    retryable = False


class Timeout(NetError):
    pass


class Broken(NetError):
    """The connection closed before the reply was complete, or the reply was not valid HTTP."""


class Forbidden(NetError):
    """The URL is not one that crawlerd may request."""

    retryable = False


class PrivateAddress(Forbidden):
    """The address guard refuses the host."""


class TooLarge(NetError):
    retryable = False


class Corrupt(NetError):
    """Compressed data that cannot be unpacked."""

    retryable = False
