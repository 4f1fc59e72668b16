"""The wheel on a system that has glibc 2.28 and no other: its real loader and its real libc."""

import json
import re
import subprocess
import zipfile

import pytest

SCRIPT = """
import multiprocessing, os, numpy

def work():
    return bytearray(20_000_000)

if __name__ == "__main__":
    kept = numpy.ones(1_000_000)
    text = bytearray(2_999_999)
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    print(os.confstr("CS_GNU_LIBC_VERSION"), worker.exitcode)
"""


@pytest.fixture(scope="module")
def package(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    zipfile.ZipFile(wheel).extractall(folder)
    for program in folder.glob("tensalloc/tensalloc-*"):
        program.chmod(0o755)
    return folder / "tensalloc"


@pytest.fixture(scope="module")
def old_system(build_folder):
    """conda-forge's build of that glibc, with `cat` and libstdc++, which NumPy needs."""
    folder = (build_folder / "env/old-system").resolve()
    (sysroot,) = folder.glob("*-conda-linux-gnu/sysroot")
    return folder, sysroot


@pytest.fixture
def inside(old_system, build_folder, package, tmp_path):
    """Runs a command with that system as its root, which has none of this machine's libraries."""
    folder, sysroot = old_system
    python = (build_folder / "env/test-3.10").resolve()
    sandbox = ["bwrap", "--die-with-parent", "--clearenv", "--dev", "/dev", "--tmpfs", "/tmp"]
    sandbox += ["--ro-bind", sysroot / "lib64", "/lib64", "--ro-bind", folder / "bin", "/bin"]
    sandbox += ["--ro-bind", folder / "lib", "/usr/lib64"]
    for path in "/proc", "/sys", folder, python, (build_folder / "env/python-3.10").resolve():
        sandbox += ["--ro-bind", path, path]
    sandbox += ["--ro-bind", build_folder, build_folder]
    sandbox += ["--bind", tmp_path.parent, tmp_path.parent, "--chdir", tmp_path]

    def inside(*command, status=0, **variables):
        usual = {"PATH": f"{python}/bin:/bin", "PYTHONPATH": package.parent}
        settings = [word for pair in (usual | variables).items() for word in ("--setenv", *pair)]
        result = subprocess.run(
            list(map(str, [*sandbox, *settings, *command])),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    return inside


@pytest.fixture(scope="module")
def build_for_it(run, root, source, wheel, tmp_path_factory):
    """Compiles one of the malloc front's test programs as the wheel was compiled."""
    folder = tmp_path_factory.mktemp("programs")

    def build_for_it(name, *flags):
        result = folder / name
        common = "-D_GNU_SOURCE", "-fno-builtin", "-pthread", f"-I{root}/include"
        program = root / f"tests/malloc/programs/{name}.c"
        run(source / "build/wheel/cc", *common, program, *flags, "-ldl", "-o", result)
        return result

    return build_for_it


def test_a_build_for_this_machine_is_refused_there(inside, build_folder):
    """The control: without it, the other tests might be running on this machine's glibc."""
    refused = inside(build_folder / "tensalloc-bench", "--list", status=127).stderr
    assert "libhwloc.so" in refused
    refused = inside("cat", LD_PRELOAD=build_folder / "libtensalloc-malloc.so", status=1).stderr
    assert re.search(r"version `GLIBC_2\.\d+' not found", refused)


def test_the_wheel_says_which_glibc_it_needs(wheel):
    assert "-cp310-abi3-manylinux_2_28_" in wheel.name
    bundled = [name for name in zipfile.ZipFile(wheel).namelist() if ".libs/lib" in name]
    assert [name.split("/")[1].split("-")[0] for name in bundled] == ["libhwloc"]


def test_every_symbol_is_found_there(inside, package):
    """A function that is missing would otherwise show only when it is first called."""
    for name in "libtensalloc.so.0", "libtensalloc-malloc.so", "tensalloc-bench", "tensalloc-check":
        loader = "/lib64/ld-2.28.so", package / name
        result = inside(*loader, LD_TRACE_LOADED_OBJECTS=1, LD_BIND_NOW=1, LD_WARN=1)
        assert "libc.so.6 => /lib64/" in result.stdout
        assert "not found" not in result.stdout
        assert result.stderr == ""


def test_profile_counts_tensors_mallocs_and_a_worker(inside, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    result = inside("python", "-m", "tensalloc", "profile", "--json", "out.json", "job.py")
    assert result.stdout == "glibc 2.28 0\n"
    assert "tensalloc: " not in result.stderr
    processes = json.loads((tmp_path / "out.json").read_text())["job"]["processes"]
    peaks = sorted(process["peak_bytes"] or 0 for process in processes)
    assert 11_000_000 <= peaks[-2] < 15_000_000
    assert 20_000_000 <= peaks[-1] < 24_000_000


def test_the_bench_measures_both_allocators(inside, tmp_path):
    (tmp_path / "list.csv").write_text("lower,upper,size\n0,2,4000000\n1,3,8000000\n")
    options = "--allocators", "tensalloc,glibc", "--filter", "touched", "--rounds", 1
    inside("python", "-m", "tensalloc", "bench", "replay", "list.csv", *options, "--json", "out")
    (case,) = json.loads((tmp_path / "out").read_text())["cases"]
    ours, theirs = (case["results"][name]["metrics"] for name in ("tensalloc", "glibc"))
    assert 0.9 < ours["rss_over_live"]["median"] < 1.5
    assert theirs["rss_over_live"]["median"] > 0.9


def test_gpu_support_works_on_the_model_of_the_driver(
    inside, package, run, root, source, build_folder, tmp_path
):
    (cuda,) = build_folder.glob("env/cuda/lib/*/site-packages/nvidia/cuda_runtime/include")
    flags = "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread", f"-I{root}", f"-I{root}/include"
    model = root.glob("tests/gpu/double/*.c")
    run(source / "build/wheel/cc", *flags, f"-I{cuda}", *model, "-o", tmp_path / "libcuda.so.1")
    check = package / "tensalloc-check"
    assert inside(check, "devices", LD_LIBRARY_PATH=tmp_path).stdout.startswith("cuda:0 ")
    inside(check, "streams", LD_LIBRARY_PATH=tmp_path)


def test_the_front_serves_at_every_moment(inside, package, build_for_it, tmp_path):
    plugin = build_for_it("plugin", "-shared", "-fPIC")
    cases = {
        build_for_it("family"): "threshold every_call failures libc_allocates_for_the_program",
        build_for_it("loading"): "load_and_unload deep_binding leaves_no_trace_in_the_loader",
        build_for_it("moments", build_for_it("early", "-shared", "-fPIC")): (
            "before_constructors fork_under_load threads_that_end main_thread_exits during_exit"
        ),
    }
    front = {"LD_PRELOAD": package / "libtensalloc-malloc.so", "SERVED": 1, "PLUGIN": plugin}
    for program, names in cases.items():
        for name in names.split():
            assert inside(program, name, **front).stderr == ""
