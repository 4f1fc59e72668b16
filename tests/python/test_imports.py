"""What libraries take as they are imported is set apart, and importing is otherwise as before."""

import json

import pytest

MIB = 2**20


@pytest.mark.parametrize(("folder", "is_import"), [("site-packages", True), ("own", False)])
def test_only_a_librarys_import_is_set_apart(command, write, tmp_path, folder, is_import):
    write(f"{folder}/heavy.py", "table = [str(number) for number in range(1_500_000)]")
    write("script.py", f"import sys; sys.path.append({str(tmp_path / folder)!r}); import heavy")
    command("run", "--json", "report.json", "script.py")
    process = json.loads((tmp_path / "report.json").read_text())["process"]
    assert (process["imports_bytes"] > 80 * MIB) == is_import
    assert (process["unexplained_bytes"] > 80 * MIB) != is_import


def test_an_imports_warning_and_traceback_are_unchanged(python, command, write, tmp_path):
    write("site-packages/old.py", "import warnings; warnings.warn('old', stacklevel=2); 1 / 0")
    write(
        "script.py",
        f"import sys; sys.path.append({str(tmp_path)!r} + '/site-packages')\nimport old",
    )
    expected = python("script.py").stderr
    assert "script.py:2: UserWarning" in expected
    assert command("run", "script.py").stderr.startswith(expected)


def test_a_framework_that_was_not_installed_is_named(python):
    source = """if True:
        import numpy, tensalloc
        with tensalloc.profile() as profile:
            numpy.ones(10)
            print(*profile.to_dict()["unseen"])
        print(*profile.to_dict()["unseen"])
    """
    result = python("-c", source)
    call = 'tensalloc.install("numpy")'
    assert result.stdout == f"numpy, in which tensalloc is not installed: call {call} first\n" * 2
    assert result.stderr == f"tensalloc: this profile saw no memory. Call {call} before it.\n"
