"""A process finds its rank, and the names of its files. Ranks are compared."""

import os

import pytest

from tensalloc import _ranks
from tensalloc._command.layout import Layout
from tensalloc._command.ranks import Job, Rank


@pytest.fixture
def launch(monkeypatch):
    def launch(assignments):
        monkeypatch.setattr(os, "environ", dict(word.split("=") for word in assignments.split()))

    return launch


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", None),
        ("RANK=0 WORLD_SIZE=2", 0),
        ("RANK=3", 3),
        ("RANK=0 WORLD_SIZE=1", None),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", 2),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", None),
        ("PMI_RANK=1 PMI_SIZE=2", 1),
        ("PMI_RANK=0 PMI_SIZE=1", None),
        ("PMIX_RANK=0", 0),
        ("PMIX_RANK=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", None),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=2", 0),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1", None),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0", None),
        ("RANK=5 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("PMI_RANK=5 PMI_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("RANK=0 WORLD_SIZE=1 SLURM_PROCID=1 SLURM_NTASKS=2", 1),
        ("RANK=-1", None),
        ("RANK=captain", None),
        ("RANK=²", None),
        ("RANK=99999999999", None),
    ],
)
def test_rank(launch, variables, rank):
    launch(variables)
    assert _ranks.rank() == rank


@pytest.mark.parametrize(
    ("path", "own"),
    [
        ("run.json", "run.rank3.json"),
        ("v1.2/run", "v1.2/run.rank3"),
        (".hidden", ".hidden.rank3"),
        ("/dev/null", "/dev/null"),
        ("folder/", "folder/"),
    ],
)
def test_each_rank_has_its_own_path(launch, path, own):
    launch("")
    assert _ranks.own_path(path) == path
    launch("RANK=3")
    assert _ranks.own_path(path) == own


@pytest.mark.parametrize("kind", ["cuda", "rocm", "device99"])
def test_the_worst_rank_has_the_highest_peak_on_any_kind_of_gpu(kind):
    ranks = [
        Rank("a.trace", 0, 1, False, {"cpu": 900, kind: 10}, {}),
        Rank("b.trace", 1, 1, False, {"cpu": 100, kind: 20}, {}),
    ]
    job = Job(ranks)
    assert job.fields()["ranks"][0]["peak_bytes"] == {kind: 20, "cpu": 100}
    assert f"is rank 1, with a peak of 20 B on {kind}" in job.text(Layout("op", False, -1))
