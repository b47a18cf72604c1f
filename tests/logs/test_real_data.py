"""Finding or downloading the real pendulum's files."""

import csv
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from realgap.core.errors import InputError
from realgap.demo import real_data


@pytest.fixture
def served(data, tmp_path, monkeypatch):
    """A loopback server with the files at their published paths; yields them by path."""
    folder = data / "logs/double-pendulum"
    with (folder / "MANIFEST.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    files = {
        "/{repository}/{commit}/{original_path}".format(**row): (folder / row["file"]).read_bytes()
        for row in rows
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}/{real_data.SOURCE.split('/', 3)[3]}"
        monkeypatch.setattr(real_data, "SOURCE", source)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.delenv("REALGAP_DATA")
        yield files
        server.shutdown()


def test_files_are_downloaded_once(served, tmp_path):
    model, fit, test = real_data.real_pendulum()
    assert all(tmp_path in path.parents for path in (model, *fit, *test))
    assert {path.read_bytes() for path in (model, *fit, *test)} < set(served.values())
    served.clear()
    assert real_data.real_pendulum() == (model, fit, test)
    fit[0].write_text("damaged")
    with pytest.raises(InputError, match=r"404.*REALGAP_DATA"):
        real_data.real_pendulum()


def test_a_changed_file_is_not_kept(served, tmp_path):
    served.update(dict.fromkeys(served, b"other"))
    with pytest.raises(InputError, match="SHA-256"):
        real_data.real_pendulum()
    assert not list(tmp_path.iterdir())


def test_a_data_folder_is_used_instead(served, data, tmp_path, monkeypatch):
    monkeypatch.setenv("REALGAP_DATA", str(data))
    model, fit, test = real_data.real_pendulum()
    for part, runs in (("fit", fit), ("test", test)):
        tidy = sorted(path.stem for path in (model.parent / part).iterdir())
        assert [path.parent.name[-6:] for path in runs] == tidy
    monkeypatch.setenv("REALGAP_DATA", str(tmp_path))
    with pytest.raises(InputError, match="missing or changed"):
        real_data.real_pendulum()
