"""What a PyTorch script asks of its CUDA allocator besides allocating."""

import torch

import tensalloc
from tensalloc._check import expect, require_cuda_build_of_torch

MIB = 1 << 20
DELAY_CYCLES = 400_000_000  # about a fifth of a second


def new_bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def check_statistics() -> None:
    tensor = new_bytes(64 * MIB)
    for api in torch.cuda, torch.accelerator:
        expect(api.memory_allocated() == 64 * MIB, f"{api.__name__}.memory_allocated is wrong")
        expect(api.memory_reserved() >= 64 * MIB, f"{api.__name__}.memory_reserved is too low")
    del tensor
    expect(torch.cuda.max_memory_allocated() == 64 * MIB, "max_memory_allocated is wrong")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    expect(torch.cuda.max_memory_allocated() == 0, "the peak of allocated memory was not reset")
    expect(torch.cuda.max_memory_reserved() == 0, "memory is still reserved after empty_cache")


def is_refused(size: int) -> bool:
    try:
        new_bytes(size)
    except torch.OutOfMemoryError:
        return True
    return False


def check_exhaustion() -> None:
    _, total = torch.cuda.mem_get_info()
    expect(is_refused(total + MIB), "a tensor larger than the device raised nothing")
    torch.cuda.set_per_process_memory_fraction(0.01)
    expect(is_refused(total // 50), "set_per_process_memory_fraction had no effect")
    torch.cuda.set_per_process_memory_fraction(1.0)
    expect(not is_refused(total // 50), "allocation did not recover from exhaustion")


def check_record_stream() -> None:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    # The first round loads the kernels, which waits for the device and would hide a race.
    for _ in range(2):
        copy, source = new_bytes(MIB).fill_(0), new_bytes(MIB).fill_(1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(DELAY_CYCLES)  # type: ignore[no-untyped-call]
            copy.copy_(source)
        source.record_stream(side)
        del source
        later_tensors = [new_bytes(MIB).fill_(2) for _ in range(4)]
        torch.cuda.synchronize()
        expect(copy.eq(1).all(), "a tensor was reused in spite of record_stream")
        del later_tensors


def check_graph() -> None:
    source = torch.zeros(MIB, device="cuda")
    (source * 2 + 1).sum().item()  # loads the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source * 2 + 1
    for value in range(3):
        source.fill_(value)
        graph.replay()
        expect(result.eq(2 * value + 1).all(), f"replay {value + 1} of a graph is wrong")


def check_convolution_search() -> None:
    layer, images = torch.nn.Conv2d(8, 8, 3), torch.randn(4, 8, 32, 32)
    wanted = layer(images)
    torch.backends.cudnn.benchmark = True
    found = layer.cuda()(images.cuda()).cpu()
    expect(torch.allclose(found, wanted, atol=0.02), "a convolution under cudnn.benchmark is wrong")


if __name__ == "__main__":
    require_cuda_build_of_torch()
    tensalloc.install("torch")
    torch.cuda.init()  # type: ignore[no-untyped-call]
    backend = torch.cuda.get_allocator_backend()
    expect(backend == "tensalloc", f"the allocator is {backend}")
    check_statistics()
    check_exhaustion()
    check_record_stream()
    check_graph()
    check_convolution_search()
