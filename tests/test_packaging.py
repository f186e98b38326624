import json
import shutil
import sys
import zipfile
from pathlib import Path

from helpers import ROOT, python, run

from zoo.pretrained.catalog import PUBLISHED


def test_the_wheel_stands_alone():
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "benchmarks", "tests"))
    Path("source/saved_models/private.keras").write_text("a user's own run")
    build = "import os, setuptools.build_meta as backend; os.chdir('source'); backend.build_wheel('..')"
    python(build)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall("instálled here")
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"zoo"}
    sources = {
        path.relative_to(ROOT).as_posix() for path in ROOT.glob("zoo/**/*") if path.is_file() and path.suffix != ".pyc"
    }
    assert sources <= set(names) and "zoo/saved_models/private.keras" not in names

    installed = {"PYTHONPATH": str(Path("instálled here").resolve())}
    code = "import zoo.recipes, zoo.saved_models as m; print(zoo.__file__, zoo.recipes.__file__, m.__file__)"
    assert python(code, **installed).stdout.count("instálled here") == 3
    listed = json.loads(run(sys.executable, "-m", "zoo", "list", "--json", **installed).stdout)
    assert [each["name"] for each in listed["published"]] == list(PUBLISHED)
    assert "cifar10" in [each["name"] for each in listed["recipes"]]
