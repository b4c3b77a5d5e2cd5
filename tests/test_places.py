"""Images in archives and on web servers. S3 is among the component tests."""

import functools
import http.server
import io
import shutil
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import tifffile
from helpers import dfunnel, matrices, refusal, table

from dfunnel import Refusal, load
from dfunnel.files.location import Location
from dfunnel.files.names import output_name
from dfunnel.images.listing import find_images


@pytest.fixture(scope="module")
def packed(folder, tmp_path_factory):
    """The faces under set/faces, in a.tar, a.zip and two shards."""
    place, files = tmp_path_factory.mktemp("packed"), sorted(folder.iterdir())
    for name, some in (("a.tar", files), ("shards/0.tar", files[:2]), ("shards/1.tar", files[2:4])):
        (place / name).parent.mkdir(exist_ok=True)
        with tarfile.open(place / name, "w") as tar:
            for file in reversed(some):
                tar.add(file, f"./set/faces/{file.name}")
    with zipfile.ZipFile(place / "a.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        for file in files:
            zipped.write(file, f"set/faces/{file.name}")
        zipped.writestr("__MACOSX/set/faces/._000.png", "junk")
    return place


def names(images):
    return find_images(images).images.names


@pytest.mark.parametrize("name", ["{}/a.zip/set/faces", "tar://set/faces::{}/a.tar"])
def test_an_archive_gives_its_folders_result(run, packed, tmp_path, name):
    dfunnel("funnel", run, name.format(packed), "-o", tmp_path / "out", "--workers", "2")
    np.testing.assert_array_equal(matrices(tmp_path / "out"), matrices(run))
    assert all(
        file.read_bytes() == (run / "aligned" / file.name).read_bytes() for file in tmp_path.glob("out/aligned/*")
    )


def test_globs_in_and_over_archives(run, packed, tmp_path):
    assert names(packed / "a.zip")[:1] == ["set/faces/000.png"] and len(names(packed / "a.zip")) == 64
    assert names(packed / "a.tar/set/*/00[12].png") == ["faces/001.png", "faces/002.png"]
    assert names(f"zip://**/06?.PNG::file://{packed}/a.zip") == [f"set/faces/06{i}.png" for i in range(4)]
    assert names(packed / "a.tar/set/faces/007.png") == ["007.png"]
    assert (
        names(packed / "shards/*.tar")
        == names(packed / "shards")
        == [f"{i // 2}.tar/set/faces/00{i}.png" for i in range(4)]
    )
    dfunnel("funnel", run, packed / "a.tar/**/000.png", "-o", tmp_path / "out")
    assert "members differed" in refusal("funnel", run, packed / "a.tar/**/001.png", "-o", tmp_path / "out")


def test_odd_and_damaged_archives(run, packed, drawn, tmp_path):
    tifffile.imwrite(stack := io.BytesIO(), np.array([face.image for face in drawn[:2]]))
    with tarfile.open(tmp_path / "odd.tar", "w") as tar:
        (info := tarfile.TarInfo("../../out/stack.tif")).size = stack.tell()
        tar.addfile(info, io.BytesIO(stack.getvalue()))
        link = tarfile.TarInfo("link.tif")
        link.type, link.linkname = tarfile.SYMTYPE, "out/stack.tif"
        tar.addfile(link)
    found = load(run).align(tmp_path / "odd.tar")
    assert names(tmp_path / "odd.tar") == ["link.tif"] * 2 + ["out/stack.tif"] * 2
    np.testing.assert_allclose(found.matrices, matrices(run)[[0, 1, 0, 1]], atol=1e-6)

    whole = (packed / "a.tar").read_bytes()
    second = whole.index(b"./set/faces/062.png")
    for name, data in {"cut.tar": whole[:second], "short.tar": whole[: second + 2000], "cut.zip": b"PK\3\4"}.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(Refusal, match="truncated"):
            names(tmp_path / name)
    (tmp_path / "a.tar.gz").write_bytes(b"")
    with pytest.raises(Refusal, match="decompress"):
        names(tmp_path / "a.tar.gz")
    flipped = bytearray((packed / "a.zip").read_bytes())
    flipped[2000] ^= 1
    (tmp_path / "flipped.zip").write_bytes(flipped)
    assert load(run).align(tmp_path / "flipped.zip/**/00[01].png").status.tolist() == ["unreadable", "ok"]


class Handler(http.server.SimpleHTTPRequestHandler):
    """It lists only folders called open, and answers with an error's code for the paths in its server's `faults`."""

    def send_head(self):
        if self.path in self.server.faults:
            return self.send_error(self.server.faults[self.path])
        return super().send_head()

    def list_directory(self, path):
        return super().list_directory(path) if "/open/" in self.path else self.send_error(self.server.faults["listing"])

    def log_message(self, *_):
        pass


@pytest.fixture
def served(run, folder, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "open/sub dir").mkdir(parents=True)
    for source, name in (("000.png", "50% é#.png"), ("001.png", "plain.png"), ("002.png", "sub dir/a b")):
        shutil.copy(folder / source, tmp_path / "open" / name)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path))
    server.faults, server.url = {"listing": 404}, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("listing", [403, 404])
def test_a_funnel_and_images_on_a_web_server(run, served, tmp_path, listing):
    served.faults["listing"] = listing
    dfunnel("funnel", f"{served.url}/run", f"{served.url}/open/", "-o", tmp_path / "out")
    assert [row["file"] for row in table(tmp_path / "out/transforms.csv")] == ["50% é#.png", "plain.png", "sub dir/a b"]
    np.testing.assert_array_equal(matrices(tmp_path / "out"), matrices(run)[:3])
    assert load(f"{served.url}/run/funnel.zarr").model_.images == 64
    assert names([f"{served.url}/open/sub%20dir/a%20b", f"{served.url}/open/plain.png"]) == ["sub dir/a b", "plain.png"]


@pytest.mark.slow
def test_a_servers_fault_stops_the_job_and_a_files_does_not(run, served, tmp_path):
    command = ["funnel", run, f"{served.url}/open/", "-o", tmp_path / "out"]
    served.faults["/open/plain.png"] = 503
    assert (
        "run the same command again" in dfunnel(*command, status=1).err
        and not (tmp_path / "out/transforms.csv").exists()
    )
    served.faults["/open/plain.png"] = 403
    assert "Resuming" in dfunnel(*command).err
    assert [row["status"] for row in table(tmp_path / "out/transforms.csv")] == ["ok", "unreadable", "ok"]


def test_a_list_inside_a_tar_is_read_by_one_handle_to_a_thread(packed, folder):
    root, read = Location(f"tar://./set/faces::{packed}/a.tar"), {}

    def read_all(name):
        read[name] = all((root / name).read() == (folder / name).read_bytes() for _ in range(200))

    threads = [threading.Thread(target=read_all, args=(f"00{i}.png",)) for i in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert [*read.values()] == [True] * 4


def test_globs_with_backslashes(folder):
    assert names(f"{folder.parent}\\images\\00[12].png") == ["001.png", "002.png"]


def test_keys_that_are_no_paths_stay_inside_the_output():
    assert [output_name(key, -1, None) for key in ("a//b.png", "/b.png", "a/../../b.png")] == [
        "a/b.png",
        "b.png",
        "a/b.png",
    ]
