"""Which process of a distributed job this is, and the files that are its own."""

import os

# A launcher's variable for the rank, and those for the size of the job. Innermost launcher first:
# torchrun and mpirun are often started by srun, and their processes inherit its variables.
_LAUNCHERS = (
    ("RANK", ("WORLD_SIZE",)),  # torchrun, and the launchers that imitate it
    ("OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",)),
    ("PMI_RANK", ("PMI_SIZE",)),  # MPICH and its descendants
    # PMIx has no variable for the size, but the launchers that use it do.
    ("PMIX_RANK", ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")),
    ("SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
)
_MOST_DIGITS = 9  # a rank is a C int


def rank() -> int | None:
    """Return this process's number in a job of several, or None if it is alone."""
    for rank_variable, size_variables in _LAUNCHERS:
        number = _number(rank_variable)
        if number is None:
            continue
        size = next(filter(None, map(_number, size_variables)), None)
        if size is None and rank_variable == "SLURM_PROCID" and "SLURM_JOB_ID" in os.environ:
            size = 1  # srun always sets the size, so this is a batch script running alone
        if number > 0 or size != 1:
            return number
    return None


def own_path(path: str) -> str:
    """Return the name under which this process writes `path`: run.json becomes run.rank3.json.

    A process that is alone keeps the name. So does a stream, which the ranks can share, and a
    path that names no file, which the caller will refuse.
    """
    number = rank()
    if number is None or not os.path.basename(path) or is_stream(path):
        return path
    stem, extension = os.path.splitext(path)
    return f"{stem}.rank{number}{extension}"


def is_stream(path: str) -> bool:
    """Tell a pipe, a device or an open descriptor, none of which may be replaced, from a file."""
    names_descriptor = path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return os.path.exists(path) and (names_descriptor or not os.path.isfile(path))


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS else None
