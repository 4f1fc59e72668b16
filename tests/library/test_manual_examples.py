"""The programs in the docs, built and run as they are written."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]

FRAMEWORK = """
void run_model(void) {
    void *op = op_begin("my_softmax");
    void *scratch = tensor_alloc(3072), *output = tensor_alloc(1024);
    tensor_free(scratch);
    op_end(op);
    tensor_free(output);
}
"""

HEADERS = """
#include <stdatomic.h>
#include <string.h>
#include <tensalloc/rows.h>
#include <tensalloc/tensalloc.h>
"""

COUNTED = r"""
int main(void) {
    struct counter counter = {.upstream = ta_host()};
    ta_allocator *allocator = counting(&counter);
    char *buffer = ta_calloc(allocator, 300, 1024, 0);
    char *grown = ta_realloc(allocator, buffer, 400 * 1024, 0);
    printf("in place %d, owned %d, ", grown == buffer, ta_owns(allocator, grown));
    size_t size = ta_allocated_size(allocator, grown);
    printf("counted %d, ", size >= 400 * 1024 && counter.bytes == size);
    ta_free(allocator, grown);
    printf("left %zu", counter.bytes);
    ta_release(allocator);
}
"""

PROFILED = """
int main(void) {
    ta_allocator *allocator = ta_profiled_new(ta_host());
    ta_profile *profile = ta_profile_begin(NULL);
    ta_scope *scope = ta_scope_begin("sort", TA_SCOPE_OP);
    ta_free(allocator, ta_alloc(allocator, 3072, 0));
    ta_scope_end(scope);
    printf("%zu", most_scratch(profile));
}
"""


def example(page, language, containing=""):
    sources = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    (source,) = (source for source in sources if containing in source)
    return source


def build_and_run(source, build_folder, folder):
    flags = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include"
    library = f"-L{build_folder}", "-ltensalloc", f"-Wl,-rpath,{build_folder}"
    command = ["cc", *flags, "-xc", "-", *library, "-o", folder / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    return subprocess.check_output([folder / "program"], text=True)


def test_twenty_lines_plug_a_framework_in(build_folder, tmp_path):
    source = example("frameworks.md", "c")
    assert len(source.splitlines()) <= 20
    output = build_and_run(source + FRAMEWORK, build_folder, tmp_path)
    assert "my_softmax 1 4.0 KiB 3.0 KiB 1.0 KiB 4.0 KiB" in " ".join(output.split())


def test_the_buffer_examples_do_what_they_say(build_folder, tmp_path):
    source = example("buffers.md", "c")
    lines = build_and_run(source, build_folder, tmp_path).splitlines()
    assert [f"/* {line} */" in source for line in lines] == [True, True]
    exec(example("buffers.md", "python"), {})


def test_the_example_wrapper_keeps_ownership_sizes_and_realloc(build_folder, tmp_path):
    source = HEADERS + example("c-api.md", "c", "ta_allocator_new") + COUNTED
    assert build_and_run(source, build_folder, tmp_path) == "in place 1, owned 1, counted 1, left 0"


def test_the_example_visitor_finds_the_scratch(build_folder, tmp_path):
    source = HEADERS + example("c-api.md", "c", "ta_profile_visit") + PROFILED
    assert build_and_run(source, build_folder, tmp_path) == "3072"
