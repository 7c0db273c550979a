import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim import InputError
from sim.base.documents import Document
from sim.base.files import replacing

BOMB = "a0: &a0 [xxxxxxxx, y]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60))


def test_it_is_yaml_1_2_with_lines_and_merges():
    document = Document("a: &a {x: no}\nb:\n  - 1e3\n  - {<<: *a, y: level0:NA}\n", "f")
    assert document.data == {"a": {"x": "no"}, "b": [1000.0, {"x": "no", "y": "level0:NA"}]}
    assert [document.line_of(path) for path in (["b"], ["b", "1", "y"], ["b", "0", "gone"])] == [2, 4, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: 2\na: 3\n", 'f:3: .*duplicate key "a"'),
        ("a:\n\tb: 1\n", "f:2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3\n", "f:2: not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "f:1: not valid YAML"),
        ("a: 2027-13-45", "not valid YAML"),
        ("a: &a [*a]", "contains itself"),
        ("[" * 5000, "depth"),
        (BOMB, "aliases expanded.*16 MiB"),
        (MERGES, "aliases expanded.*16 MiB"),
    ],
    ids=range(9),
)
def test_refusals_name_the_cause_and_line(text, cause):
    with pytest.raises(InputError, match=cause):
        Document(text, "f")


@given(
    st.lists(
        st.sampled_from([*"a1 \n\t:-[]{},?|>#'\"%@", "&x ", "*x", "<<", "!!int ", "!!set ", "---", "\0"])
    )
)
def test_any_text_is_data_or_an_input_error(tokens):
    try:
        Document("".join(tokens), "f")
    except InputError as error:
        assert error.file == "f"


def test_files_as_people_save_them(tmp_path):
    file = tmp_path / "f.yaml"
    file.write_bytes("\ufeffa: 1 µs\r\n\r\nb: 2\r\n".encode())
    assert Document.read(file).data == {"a": "1 µs", "b": 2}
    file.write_bytes("a: 1".encode("utf-16"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        Document.read(file)
    file.write_bytes(b"#" * (2**24 + 1))
    with pytest.raises(InputError, match="past the limit of 16 MiB"):
        Document.read(file)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = tmp_path / "result"
    file.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(file) as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", "old")]
