"""Every way to save goes through one writer, which loses nothing."""

import errno
import os
import resource
import stat
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

import rrfunc as rr
from rrfunc.explain import Page
from rrfunc.files import write_atomically

COMMAND = rr.trace(lambda x: x + x, rr.Tensor(rr.f32, 1))
EARLIER = b"what was there before"


@cache
def savers():
    return {
        "kernel": rr.compile(COMMAND, "gfx950").save,
        "graph": partial(rr.save_graph, rr.translate(COMMAND, "gfx950")),
        "page": Page("<p>caf\xe9</p>" * 100).save,
    }


@pytest.fixture(params=["kernel", "graph", "page"])
def save(request):
    return savers()[request.param]


@pytest.fixture
def saved(save, tmp_path_factory):
    save(path := tmp_path_factory.mktemp("reference") / "saved")
    return path.read_bytes()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(EARLIER)
    return tmp_path / "file"


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("room", [10, 100])
@pytest.mark.parametrize("names", [["file"], ["file", "twin"]])
def test_a_save_that_runs_out_of_room_leaves_the_earlier_file(save, saved, path, names, room):
    for name in names[1:]:
        os.link(path, path.with_name(name))
    with pytest.raises(rr.FormatError, match=r"cannot write .*too large"), room_for(room):
        save(path)
    assert {each.name: each.read_bytes() for each in path.parent.iterdir()} == dict.fromkeys(names, EARLIER)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_save_goes_through_a_link_and_keeps_permissions(save, saved, path, link):
    path.write_bytes(2 * saved)
    path.chmod(0o640)
    link(path, other := path.with_name("link"))
    save(other)
    assert other.samefile(path) and other.is_symlink() == (link is os.symlink)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (saved, 0o640)


def test_a_read_only_file_is_refused(save, path):
    path.chmod(0o444)
    with pytest.raises(rr.FormatError, match="read-only"):
        save(path)
    assert path.read_bytes() == EARLIER


@pytest.mark.parametrize("name", ["", "absent/file", "file/below", "nul\0", "x" * 300, "loop"])
def test_what_cannot_be_a_file_is_refused(save, path, monkeypatch, name):
    monkeypatch.chdir(path.parent)
    os.symlink("loop", "loop")
    for use in (save, rr.load_graph):
        with pytest.raises(rr.Error):
            use(name)
    assert sorted(os.listdir()) == ["file", "loop"]


@pytest.mark.parametrize("name", [None, 3, 1.5])
def test_only_a_path_names_a_file(name):
    for use in (savers()["graph"], savers()["page"], rr.load_graph):
        with pytest.raises(rr.ArgumentError, match="a string or a Path"):
            use(name)
    with pytest.raises(rr.ArgumentError, match="takes a graph"):
        rr.save_graph("graph.json", name)


def test_a_new_file_has_the_usual_permissions_under_any_name(tmp_path):
    (usual := tmp_path / "usual").touch()
    (link := tmp_path / "link").symlink_to(longest := tmp_path / ("\xe9" * 127))
    write_atomically(link, b"new")
    assert (link.is_symlink(), longest.read_bytes(), longest.stat().st_mode) == (True, b"new", usual.stat().st_mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only the superuser can give a file away")
def test_the_owner_stays(path):
    os.chown(path, 1234, 5678)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (1234, 5678, b"new")


def test_a_file_that_cannot_be_replaced_is_written_in_place(path, monkeypatch):
    def mounted(*_):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(Path, "replace", mounted)
    write_atomically(path, b"new")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"new"]


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"sent")
        assert (reader.read(), pipe.is_fifo()) == (b"sent", True)


def test_an_open_descriptor_is_added_to(path, capfd):
    with path.open("ab") as log:
        write_atomically(f"/dev/fd/{log.fileno()}", b", and more")
    assert path.read_bytes() == EARLIER + b", and more"
    print("first")
    write_atomically("/dev/stdout", b"second\n")
    print("third")
    assert capfd.readouterr().out == "first\nsecond\nthird\n"
