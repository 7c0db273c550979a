import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim import InputError
from sim.base.documents import Document
from sim.base.files import read_text

BOMB = "a0: &a0 [xxxxxxxx, y]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60))


def test_it_is_yaml_1_2_with_lines_and_merges():
    document = Document("a: &a {x: no}\nb:\n  - 1e3\n  - {<<: *a, y: level0:NA}\n", "f")
    assert document.data == {"a": {"x": "no"}, "b": [1000.0, {"x": "no", "y": "level0:NA"}]}
    assert [document.line_of(path) for path in (["b"], ["b", "1", "y"], ["b", "0", "gone"])] == [2, 4, 3]


def test_scalars_follow_the_core_schema():
    expected = {"~": None, "True": True, "on": "on", "010": 10, "1_000": 1000, "0x1F": 31, "0o17": 15}
    expected |= {"1:30": "1:30", "-.5": -0.5, "1e9": 1e9, ".inf": float("inf"), "2027-13-45": "2027-13-45"}
    expected |= {"'1'": "1", "!!str 950": "950", "!!int '7'": 7}
    assert repr({text: Document(f"{text}\n---", "f").data for text in expected}) == repr(expected)


def test_own_keys_and_earlier_merges_win():
    assert Document("{x: 0, <<: [{x: 1, y: 1}, {y: 2, z: 2}]}", "f").data == {"x": 0, "y": 1, "z": 2}


TEXTS = st.text("a1 :#,'\"\\µ\n", max_size=5)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8))
def test_json_reads_as_json(data):
    assert Document(json.dumps(data, separators=(",", ": ")), "f").data == data


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: 2\na: 3\n", "f:3: .*duplicate key .a., first on line 1"),
        ("a:\n\tb: 1\n", "f:2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3\n", "f:2: not valid YAML: .*brackets, commas and quotes from line 1"),
        ("a: !!python/object/apply:os.getcwd []", "f:1: the tag .* remove it"),
        ("a: &a [*a]", "no anchor 'a' is complete"),
        ("a: 1\n---\nb: 2", "f:2: a second document"),
        ("a:\n  - [512,1,024]", "f:2: the comma in '1,024'"),
        ("a:\n\xa0\xa0b: 1\n  c: 2", "no-break spaces"),
        ("```yaml\na: 1\n```", "f:1: .*backticks"),
        ("µ: 1\nb: \x07", "f:2: .*U.0007"),
        ("a: {<<: 1}", "f:1: `<<` takes keys"),
        ("%YAML 1.3\n---\n", "not valid YAML"),
        ('a: "\\U7fffffff"', "not valid YAML"),
        ("a: !<%c0%80> 1", "not valid YAML"),
        ("[a]: 1", "a plain name"),
        ("- &a0 []\n" + "".join(f"- &a{i + 1} [*a{i}]\n" for i in range(1000)), "f:32: .*depth"),
        ("[" * 5000, "depth"),
        (BOMB, "aliases expanded.*16 MiB"),
        (MERGES, "aliases expanded.*16 MiB"),
    ],
    ids=lambda value: ascii(value[:12]),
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


def test_a_pipe_past_the_limit_is_refused_not_cut_short():
    reader, writer = os.pipe()
    os.write(writer, b"12345")
    with pytest.raises(InputError, match="past the limit of 4 B"):
        read_text(Path(f"/dev/fd/{reader}"), 4)
    os.close(reader)
    os.close(writer)
