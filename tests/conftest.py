import gc
import json
import os
import time
from collections import Counter
from itertools import chain, takewhile
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from store.server import Server, programs

from bayesbandit.core.compiling import Jitted
from bayesbandit.core.precision import precision

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

# Set in the environment too, so that the commands that tests start share the cache.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".cache" / "jax"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ.setdefault("BAYESBANDIT_CACHE", "")
os.environ.setdefault("MPLBACKEND", "agg")
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _room_for_compiled_code(request):
    """Linux allows a process 65,530 memory maps, and XLA aborts when its code has used them up."""
    yield
    maps = Path("/proc/self/maps")
    if "slow" in request.keywords and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        for found in gc.get_objects():
            if type(found) is Jitted:
                found._executables.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def float64():
    """For tests that call a problem's pure functions, as agents and simulations do."""
    with precision():
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference values, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("needs the outside data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    """The reference values and regrets, by file name."""
    files = (shared / "reference").glob("*.json")
    return {file.stem: json.loads(file.read_text()) for file in files}


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        pytest.skip("needs PostgreSQL's server programs, such as Debian's package postgresql")
    with Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """A place for a store, on each back end."""
    if request.param == "sqlite":
        return str(tmp_path / "s.db")
    return request.getfixturevalue("postgres").database()


def pytest_addoption(parser):
    parser.addoption("--cpu", action="store_true", help="list the CPU seconds of each test")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    times = os.times()
    now = time.process_time() + times.children_user + times.children_system
    report.cpu = now - getattr(item.config, "cpu_so_far", now)
    item.config.cpu_so_far = now
    return report


def pytest_terminal_summary(terminalreporter, config):
    """CPU time, unlike pytest's durations, does not depend on what else the machine is doing."""
    if config.getoption("--cpu"):
        spent = Counter()
        for report in chain.from_iterable(terminalreporter.stats.values()):
            spent[report.nodeid] += getattr(report, "cpu", 0)
        for test, seconds in takewhile(lambda entry: entry[1] >= 0.5, spent.most_common()):
            terminalreporter.write_line(f"{seconds:6.1f} s  {test}")
        terminalreporter.write_line(f"{spent.total():6.1f} s  of CPU time in all")
