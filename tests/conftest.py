import signal
from collections.abc import Iterator

import pytest

from xhlo.driver import units
from xhlo.runtime.recent import Recent

# A shell starts its background jobs deaf to Ctrl-C, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests neither read the user's cache of compiled code nor fill it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XHLO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _patched_compilers_share_no_kernels(request, _temporary_cache, tmp_path_factory):
    """A test that patches the compiler must see it run, and must leave no kernel behind."""
    with pytest.MonkeyPatch.context() as patch:
        if "monkeypatch" in request.fixturenames:
            patch.setattr(units, "_UNITS", Recent(1 << 25))
            patch.setenv("XHLO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
