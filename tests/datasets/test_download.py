import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import layouts
import pytest

from pyg_spectral.datasets import ModelNet, download, open_dataset


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server in place of the publisher's. Its `fault` says how it misbehaves."""
    layouts.modelnet_meshes(tmp_path / "site/ModelNet40")
    archive = Path(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "site")).read_bytes()
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            if server.fault == "hangs":
                finished.wait()
                return
            middle = len(archive) // 2
            body = {
                "truncates": archive[:middle],
                "corrupts": archive[:middle] + bytes(200) + archive[middle + 200 :],
                "sends a page": b"<html>Sign in</html>",
            }.get(server.fault, archive)
            self.send_response(404 if server.fault == "refuses" else 200)
            if server.fault != "omits the length":
                length = len(archive if server.fault == "truncates" else body)
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault = 0, None
        url = f"http://127.0.0.1:{server.server_port}/ModelNet40.zip"
        monkeypatch.setattr(ModelNet, "urls", {10: url, 40: url})
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        finished.set()
        server.shutdown()


@pytest.mark.parametrize("fault", [None, "omits the length"])
def test_downloads_once_and_only_on_request(tmp_path, server, fault):
    root, server.fault = tmp_path / "data", fault
    with pytest.raises(FileNotFoundError, match="download=True"):
        open_dataset(root, name="modelnet40")
    assert server.requests == 0
    for split, size in (("train", 12), ("test", 6)):
        assert len(open_dataset(root, split, name="modelnet40", download=True)) == size
    assert server.requests == 1 and [path.name for path in root.iterdir()] == ["ModelNet40"]


def test_local_files_come_first(tmp_path, server):
    layouts.modelnet_hdf5(tmp_path / "data/modelnet40_ply_hdf5_2048")
    assert ModelNet(tmp_path / "data", download=True).up == "y" and server.requests == 0


@pytest.mark.parametrize("fault", ["refuses", "hangs", "truncates", "corrupts", "sends a page"])
def test_a_failed_download_leaves_nothing(tmp_path, server, monkeypatch, fault):
    server.fault = fault
    if fault == "hangs":
        monkeypatch.setattr(download, "TIMEOUT", 0.1)
    with pytest.raises(FileNotFoundError, match=r"Downloading .* failed.*unpack"):
        ModelNet(tmp_path / "data", download=True)
    assert list((tmp_path / "data").iterdir()) == []
