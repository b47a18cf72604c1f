import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap import InputError, Project
from realgap.jobs import Job, JobsFailed, run_jobs
from realgap.jobs.job import Parcel, pack, parcels, unpack
from realgap.jobs.process import work
from realgap.project.stages.sweep import sweep

STORED = Path(__file__).parent.parent / "project" / "stored" / "format_1"
SCRIPT = """
import sys
import chores
from realgap.jobs import Job, run_jobs

def own(seed, diary):
    return chores.product(seed, diary)

if __name__ == "__main__":
    here, cluster = sys.argv[1:]
    jobs = {"quick": Job(own, {"seed": 1, "diary": here + "/diary"}, {"given": here + "/given"})}
    jobs["slow"] = Job(chores.stall, {"signs": here + "/signs"})
    done = run_jobs(jobs, here + "/jobs", cluster=cluster)
    print({name: each.earlier for name, each in done.items()})
"""


@pytest.fixture
def products(chores, tmp_path):
    (tmp_path / "given" / "inner").mkdir(parents=True)
    (tmp_path / "given" / "inner" / "note.txt").write_text("seed ")
    files, diary = {"given": tmp_path / "given"}, str(tmp_path / "diary")
    return lambda *seeds: {
        f"../seed {n}": Job(chores.product, {"seed": n, "diary": diary}, files) for n in seeds
    }


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_cluster_gives_what_local_processes_give(products, cluster, tmp_path):
    here = run_jobs(products(3, 1), tmp_path / "here", workers=2)
    there = run_jobs(products(3, 1), tmp_path / "there", cluster=str(cluster.file))
    assert list(here) == list(there) == ["../seed 3", "../seed 1"]
    for seed, near, far in zip((3, 1), here.values(), there.values(), strict=True):
        matrix = np.random.default_rng(seed).standard_normal((200, 200))
        assert near.value == far.value and near.value["threads"] == "1"
        assert np.allclose(near.value["corner"], (matrix @ matrix)[0, :2])
        assert (far.out / "deep" / "echo.txt").read_text() == f"seed {seed}"
        assert far.out.parent.parent == tmp_path / "there"


def test_so_does_a_sweep_and_it_resumes_from_the_other(cluster, tmp_path):
    here, there = (Project(shutil.copytree(STORED, tmp_path / n), say=len) for n in "ab")
    settings = {"validate.trials": [4], "vary.motor/*/gain": [{"uniform": [0.5, 2]}]}
    [near] = sweep(here, settings, stage="validate", seeds=1)
    [far] = sweep(there, settings, stage="validate", seeds=1, cluster=cluster.address)
    verdicts = [(path / "validation/verdict.json").read_text() for path in (near.path, far.path)]
    assert near.results == far.results and verdicts[0] == verdicts[1]
    assert '"trials": 4' in verdicts[0]
    there.say = (said := []).append
    assert sweep(there, settings, stage="validate", seeds=1) == [far]
    assert said[0] == "1 of 1 runs were already finished."


def test_only_new_or_changed_jobs_run(products, tmp_path):
    run_jobs(products(1), tmp_path / "jobs")
    done = run_jobs(products(1, 2), tmp_path / "jobs")
    assert [each.earlier for each in done.values()] == [True, False]
    (tmp_path / "given" / "inner" / "note.txt").write_text("other ")
    changed = run_jobs(products(1), tmp_path / "jobs")["../seed 1"]
    assert (tmp_path / "diary").read_text().split() == ["1", "2", "1"]
    assert (changed.out / "deep" / "echo.txt").read_text() == "other 1"
    assert (done["../seed 1"].out / "deep" / "echo.txt").read_text() == "seed 1"


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_a_job_outlives_its_worker(where, chores, request, until, tmp_path):
    address = request.getfixturevalue("cluster").address if where == "cluster" else None
    signs = tmp_path / "signs"
    jobs = {"slow": Job(chores.stall, {"signs": str(signs)}, {"given": __file__})}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_jobs, jobs, tmp_path / "jobs", cluster=address)
        until(signs.exists)
        with pytest.raises(InputError, match="already running"):
            run_jobs(jobs, tmp_path / "jobs")
        job, worker = map(int, signs.read_text().split())
        os.kill(worker if address else job, signal.SIGKILL)
        assert running.result()["slow"].value == "second attempt"
    until(lambda: gone(job))


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_ctrl_c_ends_running_jobs_and_keeps_finished_ones(
    where, chores, products, request, until, tmp_path
):
    address = request.getfixturevalue("cluster").address if where == "cluster" else ""
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "chores.py").write_text(Path(chores.__file__).read_text())
    command = [sys.executable, tmp_path / "script.py", tmp_path, address]
    heed = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed) as first:
        until(lambda: (tmp_path / "signs").exists() and any(tmp_path.glob("jobs/*/job.json")))
        first.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in first.communicate()[1]
    until(lambda: gone(int((tmp_path / "signs").read_text().split()[0])))
    assert subprocess.check_output(command, text=True) == "{'quick': True, 'slow': False}\n"
    assert (tmp_path / "diary").read_text() == "1\n"


def test_failures_are_named_and_spare_the_other_jobs(chores, products, tmp_path):
    jobs = {how: Job(chores.fail, {"how": how}) for how in ("killed", "refused", "raised", "odd")}
    with pytest.raises(JobsFailed, match="4 of 5 jobs failed") as failure:
        run_jobs(jobs | products(1), tmp_path / "jobs")
    errors = failure.value.errors
    assert list(failure.value.done) == ["../seed 1"]
    assert "status -9" in errors["killed"] and errors["refused"].startswith("a.csv is empty.")
    assert "ZeroDivisionError" in errors["raised"] and "plain JSON" in errors["odd"]
    assert "so far so good\nTraceback" in next(tmp_path.glob("jobs/raised*/output.txt")).read_text()
    assert len(list(tmp_path.glob("jobs/*/job.json"))) == 1


def test_a_worker_with_other_libraries_refuses(chores):
    parcel = parcels({"a": Job(chores.fail)}, 1)["a"]
    call = parcel.call.replace(f'"{np.__version__}"', '"0.1"')
    assert "Install 0.1 there" in work(Parcel(call, parcel.files, parcel.code), bool).error


def test_bad_jobs_are_refused_before_any_runs(chores, tmp_path):
    for job, options, message in [
        (Job(lambda: 0), {}, "top level"),
        (Job(chores.fail, {"how": {1}}), {}, "plain JSON"),
        (Job(chores.fail, files={"a": tmp_path / "absent"}), {}, "absent: no such file"),
        (Job(chores.fail), {"workers": 0}, "at least one worker"),
        (Job(chores.fail), {"workers": 2, "cluster": "a.json"}, "either"),
        (Job(chores.fail), {"cluster": str(tmp_path / "a.json")}, "a.json: no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            run_jobs({"a": job}, tmp_path, **options)


def test_a_cluster_without_dask_names_the_extra(chores, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install .*\[cluster\]"):
        run_jobs({"a": Job(chores.fail)}, tmp_path, cluster=str(tmp_path / "a.json"))


@settings(max_examples=15)
@given(st.dictionaries(st.sampled_from(["a/x", "a/é y", "b/.x", "z"]), st.binary()))
def test_files_arrive_whole_and_their_dates_do_not_matter(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("files")
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
        os.utime(folder / name, (1e9, 1e9))
    archive, copy = pack({"all": folder}), tmp_path_factory.mktemp("copy")
    unpack(archive, copy)
    assert {name: (copy / "all" / name).read_bytes() for name in files} == files
    assert not files or pack({"all": copy / "all"}) == archive


def test_a_lost_scheduler_is_reported(chores, cluster, until, tmp_path):
    jobs = {"slow": Job(chores.stall, {"signs": str(tmp_path / "signs")})}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_jobs, jobs, tmp_path / "jobs", cluster=cluster.address)
        until((tmp_path / "signs").exists)
        cluster.scheduler.terminate()
        with pytest.raises(InputError, match="Finished jobs are kept"):
            running.result()
    cluster.close()
