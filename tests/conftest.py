import signal
from collections.abc import Iterator

import pytest

# A shell starts its background jobs deaf to Ctrl-C, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests neither read the user's cache of compiled code nor fill it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XHLO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
