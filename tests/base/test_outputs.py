import errno
import os
import stat

import pytest

from sim import InputError
from sim.base.outputs import Kind, guard

NOTE = Kind.starting_with("a note", "# note\n")


def test_a_failed_write_names_the_file_and_leaves_the_old_one(tmp_path):
    file = tmp_path / "note"
    file.write_text("# note\nold")
    with pytest.raises(OSError, match="full") as raised, guard(file, NOTE).replacing() as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "the disk is full")
    assert raised.value.filename == str(file)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("note", "# note\nold")]


def test_a_file_that_appears_during_the_work_is_spared(tmp_path):
    output = guard(tmp_path / "note", NOTE)
    output.path.write_text("mine")
    with pytest.raises(InputError, match="not a note"):
        output.write("# note\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("old", [b"", b"\xef\xbb\xbf# note\r\nold"])
def test_an_empty_file_or_one_of_ours_with_other_line_ends_is_replaced(tmp_path, old):
    (file := tmp_path / "note").write_bytes(old)
    guard(file, NOTE).write("new")
    assert file.read_text() == "new"


def test_a_private_file_is_private_while_it_is_written_and_its_link_stays(tmp_path):
    (file := tmp_path / "note").touch(0o600)
    os.utime(file, (0, 0))
    (link := tmp_path / "link").symlink_to(file)
    with guard(link, NOTE).replacing() as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert link.is_symlink() and file.read_text() == "new" and file.stat().st_mtime > 0


def test_a_new_file_follows_the_umask(tmp_path):
    (plain := tmp_path / "plain").touch()
    guard(tmp_path / "a" / "note", NOTE).write("new")
    assert (tmp_path / "a" / "note").stat().st_mode == plain.stat().st_mode


def test_a_read_only_file_needs_force(tmp_path):
    (file := tmp_path / "note").touch(0o444)
    with pytest.raises(InputError, match="read-only"):
        guard(file, NOTE)
    guard(file, NOTE, force=True).write("new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o444)


def test_a_pipe_and_a_loop_of_links_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "loop"):
        with pytest.raises(InputError, match=f"{name}: cannot write here"):
            guard(tmp_path / name, NOTE, force=True)
