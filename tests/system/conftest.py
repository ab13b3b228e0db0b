"""The packages, made once from the build folder's objects."""

import shutil
from pathlib import Path

import pytest

from harness.paths import SOURCE_DIR
from products import CLIENT, CTL, VOLUME, Packages, run


@pytest.fixture(scope="session")
def packages(tmp_path_factory: pytest.TempPathFactory) -> Packages:
    if not shutil.which("dpkg-deb"):
        pytest.skip("these tests need Debian or Ubuntu")
    out = tmp_path_factory.mktemp("packages")
    printed = run(SOURCE_DIR / "run", "package", "--out", out)
    assert sorted(map(Path, printed.splitlines())) == sorted(out.iterdir())
    (client,), (volume,), (ctl,), (source_rpm,) = (
        out.glob(pattern) for pattern in (f"{CLIENT}_*", f"{VOLUME}_*", f"{CTL}_*", "*.rpm"))
    return Packages(client, volume, ctl, source_rpm)
