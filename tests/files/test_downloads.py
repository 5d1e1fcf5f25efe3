import bz2
import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gazesim.errors import InputError
from gazesim.files.downloads import ModelFile, fetch

CONTENT = b"weights" * 1000


def model(url):
    return ModelFile("net.dat", url, hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GAZESIM_MODELS", raising=False)
    return tmp_path / "torch"


@pytest.fixture
def site(tmp_path):
    """The address of a server on loopback for the files of `tmp_path`."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_is_downloaded_and_unpacked_once(site, tmp_path):
    (tmp_path / "net.dat.bz2").write_bytes(bz2.compress(CONTENT))
    path = fetch(model(f"{site}/net.dat.bz2"))
    assert path.read_bytes() == CONTENT
    (tmp_path / "net.dat.bz2").unlink()
    assert fetch(model(f"{site}/net.dat.bz2")) == path


@pytest.mark.parametrize(
    "served", [None, b"<html>log in</html>", bz2.compress(CONTENT)[:-9], bz2.compress(b"other")]
)
def test_a_bad_download_is_not_kept(site, tmp_path, cache, served):
    if served:
        (tmp_path / "net.dat.bz2").write_bytes(served)
    with pytest.raises(InputError, match="set GAZESIM_MODELS"):
        fetch(model(f"{site}/net.dat.bz2"))
    assert not cache.exists()


def test_no_network_gives_one_line_that_says_what_to_do():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(
            InputError, match=r"^Cannot download net.dat .* set GAZESIM_MODELS to that folder.$"
        ):
            fetch(model(f"http://127.0.0.1:{deaf.getsockname()[1]}/net.dat"))


def test_the_models_folder_comes_first_and_is_checked(site, tmp_path, monkeypatch):
    monkeypatch.setenv("GAZESIM_MODELS", str(tmp_path))
    (tmp_path / "net.dat").write_bytes(CONTENT)
    assert fetch(model(f"{site}/absent")) == tmp_path / "net.dat"
    (tmp_path / "net.dat").write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match="does not match its checksum"):
        fetch(model(f"{site}/absent"))
