import json
import random
import re
from pathlib import Path

import pytest

import sim
from sim.scenario.study import Study
from sim.studies.sweep.checkpoint import fingerprint_of
from tests.algorithm_cases import cluster, level
from tests.reference import SHARED
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401

TRACES = SHARED / "samples" / "traces"
EXPECTED = (TRACES / "expected.jsonl").read_text().splitlines() if TRACES.exists() else []
SAMPLES = [each for each in map(json.loads, EXPECTED) if each.get("format") == "msccl"]


def step(kind, source="i0", target=None, after=(-1, -1), signals=0):
    target = target or source
    return (
        f'type="{kind}" srcbuf="{source[0]}" srcoff="{source[1:]}" dstbuf="{target[0]}" '
        f'dstoff="{target[1:]}" cnt="1" depid="{after[0]}" deps="{after[1]}" hasdep="{signals}"'
    )


def xml(ranks, blocks_of, coll="allreduce", chunks=None, head='inplace="1" maxBytes="0"'):
    """`blocks_of(rank)` lists (send, recv, steps)."""
    lines = [f'<algo proto="Simple" coll="{coll}" ngpus="{ranks}" nchunksperloop="{chunks or ranks}" {head}>']
    for rank in range(ranks):
        lines.append(f'<gpu id="{rank}" i_chunks="{ranks}" o_chunks="{ranks}" s_chunks="2">')
        for number, (send, recv, steps) in enumerate(blocks_of(rank)):
            lines.append(f'<tb id="{number}" send="{send}" recv="{recv}" chan="0">')
            lines += [*(f'<step s="{at}" {text}/>' for at, text in enumerate(steps)), "</tb>"]
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>"])


def ring(n, coll="allreduce", **keys):
    kinds, first = {
        "allreduce": (["s", *["rrs"] * (n - 2), "rrcs", *["rcs"] * (n - 2), "r"], 0),
        "allgather": (["s", *["rcs"] * (n - 2), "r"], 0),
        "reducescatter": (["s", *["rrs"] * (n - 2), "rrc"], -1),
    }[coll]
    buffer = "o" if coll == "allgather" else "i"

    def blocks_of(rank):
        steps = [step(kind, f"{buffer}{(rank + first - at) % n}") for at, kind in enumerate(kinds)]
        return [((rank + 1) % n, (rank - 1) % n, steps)]

    return xml(n, blocks_of, coll, **keys)


def swap(after=(0, 1), signals=1):
    """Two ranks exchange their vectors, and a second thread block adds."""
    exchange = [step("s"), step("r", "s0", signals=signals)]
    return xml(2, lambda r: [(1 - r, 1 - r, exchange), (-1, -1, [step("re", "s0", "i0", after)])], chunks=1)


def scenario(ranks=4, op="all_reduce", file="a.xml", **call):
    return {
        "cluster": cluster(level(ranks, "switch", 100, 2)),
        "algorithm": {"name": "msccl", "file": file},
        "collective": {"op": op, "size": 24_000_000} | call,
    }


def row(text, *arguments, **keys):
    Path("a.xml").write_text(text)
    return sim.run(scenario(*arguments, **keys)).iloc[0]


@pytest.mark.parametrize("n", [2, 3, 8])
@pytest.mark.parametrize(("coll", "passes"), [("allreduce", 2), ("allgather", 1), ("reducescatter", 1)])
def test_a_ring_takes_its_closed_form(n, coll, passes):
    for protocol, share in (("Simple", 1), ("LL128", 15 / 16), ("LL", 1 / 2)):
        found = row(ring(n, coll).replace("Simple", protocol), n, coll)
        assert found.time_us == pytest.approx(passes * (n - 1) * (2 + 240 / n / share))
        assert found.message == ""


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["path"])
def test_published_schedules(sample):
    data = scenario(sample["ranks"], sample["coll"], str(TRACES / sample["path"]))
    found = sim.run(data).iloc[0]
    assert (found.status == "ok") == (sample["completes"] and sample["result_correct"])
    if found.status == "ok":
        sent_us = 240 * max(sample["chunks_sent_by_rank"]) / sample["chunks_per_loop"]
        assert sent_us < found.time_us < 2 * sent_us + 30
        sim.verify(data)


def test_a_chain_is_proved_for_the_scenarios_root():
    blocks = [(1, -1, [step("s")]), (2, 0, [step("rcs")]), (-1, 1, [step("r")])]
    chain = xml(3, lambda rank: [blocks[rank]], "broadcast", 1)
    assert row(chain, 3, "broadcast").time_us == pytest.approx(2 * 242)
    assert "with root 1: wrong result" in row(chain, 3, "broadcast", root=1).message


def test_the_chunks_of_a_chain_overlap():
    kinds = ["s", "rcs", "rcs", "rcs", "r"]

    def blocks_of(rank):
        return [(rank + 1 if rank < 4 else -1, rank - 1, [step(kinds[rank], f"i{at}") for at in range(4)])]

    assert row(xml(5, blocks_of, "broadcast", 4), 5, "broadcast").time_us == pytest.approx(
        (4 + 5 - 2) * (2 + 60)
    )


def test_a_rule_of_the_cluster_may_name_a_file():
    rule = {"op": "all_reduce", "use": {"name": "msccl", "file": "a.xml"}}
    file = saved(
        {"cluster": scenario()["cluster"] | {"algorithm": [rule]}, "collective": scenario()["collective"]},
        "in/s.yaml",
    )
    Path("in/a.xml").write_text(ring(4))
    assert sim.run(file, out="o.parquet").time_us[0] == pytest.approx(372)
    assert b"nchunksperloop" not in Path("o.parquet").read_bytes()
    sim.report("o.parquet", "o.html")


@pytest.mark.parametrize(
    ("text", "ranks", "words"),
    [
        (
            ring(4).replace('"rrs"', '"rcs"', 1),
            4,
            r"wrong sum, without the data of rank 0; rank \d, tb 0, step \d",
        ),
        (ring(4).replace('"rcs"', '"rrcs"', 1), 4, r"rank 0, tb 0, step 4 .* adds the data of rank 0 twice"),
        (
            ring(4).replace('"rrs" srcbuf="i" srcoff="3"', '"rrs" srcbuf="i" srcoff="2"', 1),
            4,
            "adds chunk 3 .* to chunk 2",
        ),
        (
            ring(4).replace('"s" src', '"rcs" src'),
            4,
            "deadlock: rank 0, tb 0, step 0 .* rank 3, tb 0, step 0 .* itself",
        ),
        (ring(4).replace('"rcs"', '"r"', 1), 4, r"deadlock: rank 1, tb 0, step 6 .* rank 0 never sends"),
        (ring(4).replace('"r"', '"rcs"', 1), 4, r"rank 0, tb 0, step 6 .* rank 1 never receives"),
        (ring(4).replace('cnt="1"', 'cnt="2"', 1), 4, "rank 1, tb 0, step 1 .* receives 1 chunks"),
        (ring(4, head='inplace="1" outofplace="1"'), 4, "out of place, wrong result: no step of rank 0"),
        (swap(signals=0), 2, "deadlock: rank 0, tb 1, step 0 .* lacks hasdep"),
        (swap(after=(-1, -1)), 2, "rank 0, tb 1, step 0 .* reads chunk 0 of `s` before"),
        (
            xml(2, lambda r: [(1 - r, -1, [step("s")]), (-1, 1 - r, [step("rrc")])], chunks=1),
            2,
            r"race.*rank \d, tb 1, step 0 .* tb 0, step 0",
        ),
    ],
    ids=lambda value: "" if "<" in str(value) else None,
)
def test_a_fault_is_named_by_rank_and_step(text, ranks, words):
    found = row(text, ranks)
    assert found.status == "failed" and re.search(words, found.message), found.message
    with pytest.raises(sim.VerificationError, match=words):
        sim.verify(scenario(ranks))


def test_no_change_to_a_ring_goes_unnoticed():
    text, chance = ring(5), random.Random(1)
    for found in chance.sample([*re.finditer(r'type="(\w+)"', text)], 25):
        others = {"s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"} - {found[1]}
        kind = chance.choice(sorted(others - ({"rrcs"} if found[1] == "rrs" else set())))
        assert row(text[: found.start(1)] + kind + text[found.end(1) :], 5).status == "failed"


def test_the_message_tells_where_the_library_would_not_use_the_file():
    text = ring(4, head='inplace="1" minBytes="1024" maxBytes="4096"')
    assert [bool(row(text, size=size).message) for size in (1016, 1024, 4096, 4104)] == [
        True,
        False,
        False,
        True,
    ]
    assert "outside the byte range of a.xml (1 KiB to 4 KiB)" in row(text).message
    assert "do not divide" in row(text, size=1026).message
    assert "outside" in row(ring(4, head='inplace="1"'), size="128 MiB").message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('<!DOCTYPE algo [<!ENTITY a "b">]>' + ring(4), "a.xml:1: .*no DOCTYPE"),
        ("", "not an MSCCL schedule"),
        (ring(4)[:-30], r"a.xml:\d+: .*not an MSCCL schedule"),
        ("<system/>", "nest as algo > gpu"),
        (ring(4).replace(' cnt="1"', "", 1), "a.xml:4: <step> lacks the attribute `cnt`"),
        (ring(4).replace('cnt="1"', 'cnt="99999999999"', 1), "past the limit"),
        (ring(4).replace('srcoff="0"', 'srcoff="4"', 1), "rank 0, tb 0, step 0 uses chunk 4 of `i`"),
        (ring(4).replace('"rrs"', '"ra"', 1), "unknown type of step 'ra'"),
        (ring(4).replace('ngpus="4"', 'ngpus="5"'), "no <gpu> with id 4"),
        (ring(4).replace('depid="-1" deps="-1"', 'depid="3" deps="0"', 1), "does not exist"),
        (ring(3), "for 3 ranks, and the group has 4"),
        (ring(4, "allgather"), "is for all_gather"),
    ],
    ids=lambda value: "" if "<" in value else None,
)
def test_bad_files_are_refused(text, words):
    with pytest.raises(sim.InputError, match=words):
        row(text)


def test_a_file_as_people_save_it():
    text = "\ufeff<?xml version='1.0'?>\n<!-- Ours. -->\n" + swap().replace('"', "'").replace(
        "allreduce", "AllReduce"
    )
    assert row(text.replace("\n", "\r\n\t"), 2).time_us == pytest.approx(242)


def test_the_file_is_an_input_beside_its_scenario(omnipipe):  # noqa: F811
    ops = {
        "ops": [{"name": "x", "op": "all_reduce", "size": 8, "algorithm": {"name": "msccl", "file": "b.xml"}}]
    }
    swept = saved(scenario() | {"sweep": {"algorithm.file": ["a.xml", "b.xml"]}}, "in/swept.yaml")
    listed = saved({"cluster": scenario()["cluster"]} | ops, "in/ops.yaml")
    for name in "ab":
        Path(f"in/{name}.xml").write_text(ring(4))
    assert sim.run(swept, jobs=2).time_us.tolist() == pytest.approx([372, 372])
    assert Path("in/b.xml").absolute() in Study(listed).files
    with pytest.raises(sim.InputError, match="one of the input files"):
        sim.run(listed, out="in/b.xml", force=True)
    assert omnipipe("check", swept, "--update", "--jobs", 1).status == 0
    before = fingerprint_of(Study(swept))
    Path("in/b.xml").write_text(ring(4).replace("Simple", "LL"))
    assert fingerprint_of(Study(swept)) != before
    assert omnipipe("check", swept, "--jobs", 1).status == 1
