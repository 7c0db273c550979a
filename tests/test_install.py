"""Installs the package as users do, and runs it away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments, "--no-deps"], check=True)


def wheel(folder):
    pip("wheel", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_examples_presets_and_profiles_come_with_it(source, tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    pip("install", "--target", site, source(tmp_path))
    work.mkdir()

    def output(*command):
        # The libraries are this environment's; the package is the one just installed, which comes first.
        return subprocess.check_output(
            command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, text=True
        )

    assert Path(output(sys.executable, "-c", "import sim; print(sim.__file__)").strip()).is_relative_to(site)
    assert (site / "sim" / "py.typed").exists()
    omnipipe = site / "bin" / "omnipipe"
    assert output(omnipipe, "--version").startswith("omnipipe ")
    for example in ("quickstart", "resnet50-buckets", "dense-70b"):
        output(omnipipe, "init", example)
        assert "hierarchical" in output(omnipipe, "run", f"{example}.yaml")
    assert len(list(work.glob("results/*.parquet"))) == 3
