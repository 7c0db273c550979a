"""The manual's way to record a profile. PyTorch is no dependency, so this is skipped without it."""

import re
from pathlib import Path

import pytest

from sim.workloads.gradients.profile import read_profile

MANUAL = Path(__file__).parents[3] / "docs" / "gradients.md"


def test_the_recipe_writes_a_profile_in_backward_order(tmp_path):
    torch = pytest.importorskip("torch")
    recipe = {}
    exec(re.search(r'title="record_profile.py"\n(.*?)```', MANUAL.read_text("utf-8"), re.S)[1], recipe)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8, bias=False), torch.nn.Linear(8, 2))
    model[1].bias.requires_grad = False
    recipe["record_profile"](model, lambda: model(torch.ones(3, 4)).sum(), tmp_path / "model.csv")
    profile = read_profile(tmp_path / "model.csv")
    assert (profile.names, profile.sizes_bytes) == (("1.weight", "0.weight"), (4 * 16, 4 * 32))
    assert 0 < profile.ready_us[0] < profile.ready_us[1]
