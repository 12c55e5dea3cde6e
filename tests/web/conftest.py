import socket
import threading

import httpx
import pytest
import uvicorn

from farm.web.access import Access
from farm.web.app import make_app
from farm.web.source import DatabaseSource
from tests.farm.conftest import database

__all__ = ["database"]


@pytest.fixture
def client(address):
    """Of a dashboard in this process, which starts faster than the command."""
    source = DatabaseSource(address, 30)
    server = uvicorn.Server(uvicorn.Config(make_app(source, Access()), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=place, trust_env=False, timeout=60) as opened:
                yield opened
        finally:
            server.should_exit = True
            thread.join()
            source.close()
