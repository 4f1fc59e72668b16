"""The pytest plugin with PyTorch: ops, mapped weights, a watched GPU, and a test's own profile."""

import re

TESTS = """
    import pytest, torch
    from safetensors.torch import load_file, save_file

    pytestmark = pytest.mark.memory_limit("3MiB")

    @pytest.fixture
    def weights(tmp_path):
        save_file({"weight": torch.zeros(1 << 20)}, tmp_path / "model.safetensors")
        return tmp_path / "model.safetensors"

    def test_op():
        rows = torch.ones(512, 512)
        torch.cat([rows, rows, rows])

    def test_mapped(weights):
        load_file(weights)

    def test_gpu():
        assert torch.cuda.get_allocator_backend() == "native"
        torch.empty(5 << 20, dtype=torch.uint8, device="cuda")

    def test_own_profile():
        import tensalloc
        model = torch.nn.Linear(256, 256, bias=False)
        with tensalloc.profile(lines=False) as own:
            model(torch.ones(4, 256)).sum().backward()
        cpu = own.to_dict()["devices"]["cpu"]
        assert {"name": "parameter", "bytes": 1 << 18} in cpu["live_at_peak_by"]["role"]
        assert cpu["peak_labels"]["line"] is None
        torch.zeros(1 << 20)
"""


def test_limits_see_ops_mapped_weights_and_a_gpu(python, script, gpu):
    options = "-pno:cacheprovider", "--noconftest", "--tensalloc", "--tb=short"
    output = python("-m", "pytest", script(TESTS), *options, status=1, **gpu).stdout
    failures = dict(re.findall(r"_ (test_\w+) _+\n(.*?)(?=\n__|\n==)", output, re.DOTALL))
    over = r"peaked at {}\.\d+ MiB, over the memory limit of 3\.0+ MiB by .*, {}at script.py:{}\n"
    expected = {
        "test_op": "cpu " + over.format(4, "in aten::cat ", 14),
        "test_mapped": "cpu " + over.format(4, "", 17),
        "test_gpu": "cuda:0 " + over.format(5, "in aten::empty ", 21),
        "test_own_profile": "cpu " + over.format(4, "in aten::zeros ", 31),
    }
    for name, pattern in expected.items():
        assert re.match(pattern, failures[name]), output
    assert re.search(r"aten::cat +3\.0+ MiB\n +aten::ones +1\.0+ MiB", failures["test_op"])
    assert re.search(r"mapped +4\.0+ MiB", failures["test_mapped"])
    assert "Highest peaks on cuda:0" in output
    assert "Not seen" not in output
