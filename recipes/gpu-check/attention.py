"""Throughput of PyTorch's fused attention in fp16 on the first visible GPU.

Operations are counted as in the FlashAttention benchmark: a causal mask halves
them, and the backward pass counts as 2.5 forward passes.
"""

import sys
from collections.abc import Callable, Sequence

try:
    import torch
    from torch import Tensor
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention
except ImportError as error:
    sys.exit(f"error: PyTorch 2.3 or later is needed: {error}")

BATCH = 2
LENGTH = 8192
WIDTH = 2048  # heads * headdim
WARMUP_CALLS = 5
TIMED_CALLS = 30
REFERENCE_ROWS = 512  # queries at a time, which keeps the reference small in memory
CHECKED_BLOCKS = LENGTH // 64
TOLERANCE = 0.005  # relative error of a block; fp16 rounding gives about 0.0004


def seconds_per_call(work: Callable[[], object]) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(WARMUP_CALLS):
        work()
    start.record()
    for _ in range(TIMED_CALLS):
        work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3 / TIMED_CALLS


def reference(inputs: Sequence[Tensor], upstream: Tensor, causal: bool) -> list[Tensor]:
    """One head's output and its three gradients, from the definition, in float32."""
    q, k, v = (x.detach().float().requires_grad_() for x in inputs)
    position = torch.arange(LENGTH, device=q.device)
    pieces = []
    for first in range(0, LENGTH, REFERENCE_ROWS):
        rows = slice(first, first + REFERENCE_ROWS)
        scores = q[rows] @ k.T / q.shape[-1] ** 0.5
        if causal:
            scores = scores.masked_fill(position > position[rows, None], -torch.inf)
        piece = scores.softmax(-1) @ v
        piece.backward(upstream[rows].float())
        pieces.append(piece.detach())
    return [torch.cat(pieces), q.grad, k.grad, v.grad]


def verify(
    inputs: Sequence[Tensor], upstream: Tensor, results: Sequence[Tensor], causal: bool
) -> None:
    names = ("output", "query gradient", "key gradient", "value gradient")
    for name, result in zip(names, results):
        if not result.isfinite().all():
            sys.exit(f"error: the {name} is not finite")
    for head in ((0, 0), (-1, -1)):
        expected = reference([x[head] for x in inputs], upstream[head], causal)
        for name, result, want in zip(names, results, expected):
            # Rows are judged in blocks: a single one can cancel to almost nothing,
            # and rounding alone then makes its relative error large.
            miss = (result[head] - want).reshape(CHECKED_BLOCKS, -1).norm(dim=1)
            worst = float((miss / want.reshape(CHECKED_BLOCKS, -1).norm(dim=1)).max())
            if not worst <= TOLERANCE:
                sys.exit(f"error: the {name} is {worst:.2%} off the float32 reference")


def measure(causal: bool, headdim: int) -> tuple[float, float]:
    """Seconds for a forward and for a backward pass, whose results are checked."""
    # Heads lie side by side in memory, as they do after a model's projection.
    shape = (BATCH, LENGTH, WIDTH // headdim, headdim)
    q, k, v, upstream = (
        torch.randn(shape, device="cuda", dtype=torch.float16).transpose(1, 2) for _ in range(4)
    )
    inputs = [x.requires_grad_() for x in (q, k, v)]

    def forward() -> Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=causal)

    output = forward()

    def backward() -> Sequence[Tensor]:
        return tuple(torch.autograd.grad(output, inputs, upstream, retain_graph=True))

    seconds = seconds_per_call(forward), seconds_per_call(backward)
    verify(inputs, upstream, [output.detach(), *backward()], causal)
    return seconds


def main() -> None:
    print(f"torch version: {torch.__version__}", flush=True)
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no GPU")
    torch.manual_seed(0)
    # Naming one backend makes PyTorch fail instead of quietly timing another.
    if torch.cuda.get_device_capability() >= (8, 0):
        name, backend = "flash", SDPBackend.FLASH_ATTENTION
    else:
        name, backend = "efficient", SDPBackend.EFFICIENT_ATTENTION

    for causal in (False, True):
        for headdim in (64, 128):
            with sdpa_kernel(backend):
                fwd, bwd = measure(causal, headdim)
            tflop = 4 * BATCH * LENGTH**2 * WIDTH / (2 if causal else 1) / 1e12
            print(
                f"backend={name} causal={causal} headdim={headdim}"
                f" fwd_tflops={tflop / fwd:.1f} bwd_tflops={2.5 * tflop / bwd:.1f}"
                f" fwd_bwd_tflops={3.5 * tflop / (fwd + bwd):.1f}",
                flush=True,
            )
    print("check: passed", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print("usage: attention.py", file=sys.stderr)
        sys.exit(2)
    try:
        main()
    except RuntimeError as error:
        sys.exit(f"error: {error}")
