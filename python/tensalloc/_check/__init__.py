"""The checks of `tensalloc check --gpu` that need a framework. Each module is a program.

It passes by exiting with status 0. Otherwise the last line that it prints says why not.
"""

EXIT_NOT_RUN = 77  # as in gpu/check/check.h


def expect(condition: object, problem: str) -> None:
    """Unlike `assert`, this survives PYTHONOPTIMIZE."""
    if not condition:
        raise SystemExit(problem)


def require_cuda_build_of_torch() -> None:
    import torch

    if torch.version.cuda is None:
        print(f"torch {torch.__version__} is built without CUDA")
        raise SystemExit(EXIT_NOT_RUN)
