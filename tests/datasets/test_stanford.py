import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from sklearn_sspn.datasets import _stanford
from sklearn_sspn.datasets._stanford import fetch_stanford_background


def contents():
    photograph = io.BytesIO()
    Image.new("RGB", (3, 2)).save(photograph, "JPEG")
    return {
        "iccv09Data/images/01.jpg": photograph.getvalue(),
        "iccv09Data/labels/01.regions.txt": b"0 7 -1\n-2 3 3\n",
        "iccv09Data/labels/01.layers.txt": b"9 9 9\n9 9 9\n",
    }


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def check(data):
    assert data.images[0].shape == (2, 3, 3)
    assert [mask.tolist() for mask in data.masks] == [[[0, 7, -1], [-1, 3, 3]]]
    assert data.class_names[7] == data.mask_format.class_names[7] == "foreground"
    assert "Gould" in data.credit


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(_stanford, "_PAUSES", (0, 0))
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = archive(contents())
            httpd.requests += 1
            if httpd.faults:
                httpd.fault = httpd.faults.pop(0)
            if httpd.fault == "silent":
                finished.wait()
                return
            self.send_response({"missing": 404, "busy": 503}.get(httpd.fault, 200))
            if httpd.fault == "short":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            bodies = {"short": body[:-50], "cut": body[:-4], "page": b"<html>"}
            self.wfile.write(bodies.get(httpd.fault, body))

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.fault, httpd.faults = 0, None, []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/data.tar.gz"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        finished.set()
        httpd.shutdown()


def test_downloaded_once(tmp_path, server):
    options = {"data_home": tmp_path, "url": server.url}
    with pytest.raises(OSError, match="download_if_missing"):
        fetch_stanford_background(download_if_missing=False, **options)
    check(fetch_stanford_background(**options))
    check(fetch_stanford_background(**options))
    assert server.requests == len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("short", OSError, "broke off"),
        ("silent", OSError, "timed out"),
        ("missing", OSError, "404"),
        ("cut", ValueError, "not a whole"),
        ("page", ValueError, "not a whole"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, server, fault, error, message):
    server.fault = fault
    timeout = 0.2 if fault == "silent" else 30
    with pytest.raises(error, match=message):
        fetch_stanford_background(data_home=tmp_path, url=server.url, timeout=timeout)
    assert not list(tmp_path.iterdir())
    server.fault = None
    check(fetch_stanford_background(data_home=tmp_path, url=server.url))


def test_only_passing_faults_are_tried_again(tmp_path, server):
    server.faults = ["missing", "busy", "short", None]
    with pytest.raises(OSError, match="404"):
        fetch_stanford_background(data_home=tmp_path, url=server.url)
    assert server.requests == 1
    check(fetch_stanford_background(data_home=tmp_path, url=server.url))
    assert server.requests == 4


def test_limits(tmp_path, server, monkeypatch):
    monkeypatch.setattr(_stanford, "_MAX_BYTES", 100)
    with pytest.raises(OSError, match="too large"):
        fetch_stanford_background(data_home=tmp_path, url=server.url)
    source = tmp_path / "a.tar.gz"
    source.write_bytes(archive(contents()))
    with pytest.raises(ValueError, match="far more"):
        fetch_stanford_background(source, data_home=tmp_path, url=server.url)
    with pytest.raises(ValueError, match="HTTP"):
        fetch_stanford_background(data_home=tmp_path, url=source.as_uri())


def test_only_plain_images_and_masks_are_unpacked(tmp_path, server):
    source = tmp_path / "a.tar.gz"
    odd = {"../../images/02.jpg": b"x", "iccv09Data/images/03.jpg": str(source), "run.sh": b"x"}
    source.write_bytes(archive(odd | contents()))
    for _ in range(2):
        check(fetch_stanford_background(source, data_home=tmp_path / "home", url=server.url))
    written = {path.name for path in tmp_path.rglob("*") if not path.is_dir()}
    assert written == {"a.tar.gz", "01.jpg", "01.regions.txt"}
    assert server.requests == 0


def test_local_folder(tmp_path, server):
    for name, content in contents().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for source in tmp_path, str(tmp_path / "iccv09Data"):
        check(fetch_stanford_background(source, url=server.url))
    (tmp_path / "iccv09Data/labels/01.regions.txt").unlink()
    with pytest.raises(ValueError, match="lacks labels/01.regions.txt"):
        fetch_stanford_background(tmp_path, url=server.url)
    with pytest.raises(FileNotFoundError):
        fetch_stanford_background(tmp_path / "nowhere", url=server.url)
