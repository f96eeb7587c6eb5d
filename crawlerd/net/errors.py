"""Why a request gave no usable reply. Messages name no address, so that strangers may read them."""

from crawlerd.errors import CrawlerdError


class NetError(CrawlerdError):
    retryable = True

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
        """For the operator's log only."""


class Unreachable(NetError):
    """No connection was made, so nothing was sent."""


class UnknownHost(Unreachable):
    retryable = False


class TlsFailure(Unreachable):
    retryable = False


class Timeout(NetError):
    pass


class Broken(NetError):
    """The connection ended, or stopped speaking HTTP, before the reply was whole."""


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
