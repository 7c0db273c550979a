import pickle
import re
from pathlib import Path

import pytest

import sim
from sim.base import plugins
from sim.collectives.verifier import verify_schedule
from sim.slicing import nested
from sim.slicing.plugins import find_policy
from tests.algorithm_cases import built, cluster, level, row

HOW_TO = Path(__file__).parents[2] / "docs" / "slicing-policies.md"
ROTATE = re.search(r'title="rotate.py"\n(.*?)```', HOW_TO.read_text(encoding="utf-8"), re.S)[1]
CUBE = cluster(*[level(4, "mesh", 50, 0)] * 3)


@pytest.fixture(autouse=True)
def _nothing_registered(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})


def sliced(name):
    return {"name": "omnipipe", "slicing": name}


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter", "all_reduce"])
def test_the_how_tos_policy_is_right_and_meets_the_bound_on_a_cube(op, tmp_path):
    file = tmp_path / "rotate.py"
    file.write_bytes(ROTATE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert sim.load_plugin(file) == ["rotate"]
    result = built(CUBE, sliced("rotate"), op, 3 << 20)
    assert result.time_us == pytest.approx(result.bound_us)
    odd = cluster(level(3), level(1), level(2, "mesh"), level(5, "ring"), device={"buffer": "1 MiB"})
    verify_schedule(built(odd, sliced("rotate"), op, 2_345_678).schedule, 1 << 20)


def test_a_plug_in_runs_as_the_built_in_policy_does():
    sim.register_policy(lambda job: nested.hccl(job), "again")
    machine = cluster(level(4, "mesh"), level(2), level(2), device="a3")
    times = [built(machine, sliced(name), "all_reduce", 1 << 30).time_us for name in ("again", "hccl")]
    assert times[0] == times[1]


def test_a_wrong_plan_gets_no_time_at_any_rank_count():
    sim.register_policy(lambda job: nested.hccl(job)[:-1], "lazy")
    result = row(cluster(level(8), level(125), level(1000)), sliced("lazy"), "all_gather", "4 GiB")
    assert result.status == "failed"
    assert "'lazy' has a wrong plan" in result.message
    assert not result.time_us > 0


def test_a_policy_that_raises_is_named_with_its_line():
    plugins.load_plugin_source("import sim\n@sim.register_policy\ndef broken(job):\n    yield 1 / 0", "b.py")
    with pytest.raises(
        sim.VerificationError, match=r"'broken' failed on .* ZeroDivisionError: .* at b\.py:4"
    ):
        built(CUBE, sliced("broken"), "all_gather", 1 << 20)


def test_a_policy_can_decline():
    @sim.register_policy
    def picky(job):
        raise sim.InputError("two levels only")

    with pytest.raises(sim.InputError, match=r"'picky' declines .*two levels only"):
        built(CUBE, sliced("picky"), "all_gather", 1 << 20)


@pytest.mark.parametrize(
    ("source", "story"),
    [
        ("x = 1\ndef f(:", r"p\.py:2: .*SyntaxError"),
        (ROTATE + "\nimport nowhere", r"p\.py:\d+: .*ModuleNotFoundError"),
        ("raise SystemExit", r"p\.py:1: .*SystemExit"),
        ("def f(job): ...", "registers no policy"),
        ("import sim\nsim.register_policy(print, 'HCCL')", r"p\.py:2: .*built-in"),
    ],
)
def test_a_faulty_file_is_bad_input_and_registers_nothing(source, story):
    with pytest.raises(sim.InputError, match=story):
        plugins.load_plugin_source(source, "p.py")
    assert plugins.export_plugins() == []


def test_two_files_cannot_claim_one_name_but_one_can_be_edited():
    plugins.load_plugin_source(ROTATE, "a.py")
    assert plugins.load_plugin_source(ROTATE + "# edited", "a.py") == ["rotate"]
    with pytest.raises(sim.InputError, match=r"a\.py already has"):
        plugins.load_plugin_source(ROTATE, "b.py")


def test_plug_ins_travel_without_their_files():
    plugins.load_plugin_source(ROTATE, "/no/such/file.py")
    sim.register_policy(nested.equal, "even")
    parcel = pickle.dumps(plugins.export_plugins())
    plugins._registered.clear()
    plugins.import_plugins(pickle.loads(parcel))
    assert [find_policy(name).plugin.name for name in ("rotate", "even")] == ["rotate", "even"]


def test_entry_points_are_found(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    entries = "mine = sim.slicing.nested:equal\nlost = nowhere:policy\n"
    (info / "entry_points.txt").write_text(f"[omnipipe.slicing]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_entry_points", plugins._entry_points.__wrapped__)
    assert find_policy("mine").plugin.function is nested.equal
    with pytest.raises(sim.InputError, match=r"'lost' .* cannot be loaded"):
        find_policy("lost")


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(sim.InputError, match=r"did you mean 'tuned'.*--plugin"):
        find_policy("tunde")
