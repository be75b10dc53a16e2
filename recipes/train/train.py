"""Trains a small transformer on made-up tokens, and reports tokens a second.

Every process first trains twice by itself from one seed, with deterministic kernels. Like devices
must then have the same loss and weights, bit for bit. After that all train together, and are timed.
They must end with the same weights again, which shows that the gradients have arrived whole.
"""

import argparse
import datetime
import fcntl
import hashlib
import math
import os
import socket
import struct
import sys
import time
from collections import Counter
from typing import NamedTuple

# cuBLAS reads this when it starts, and is deterministic only with it.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

try:
    import torch
    import torch.distributed as dist
    from torch import Tensor, nn
    from torch.nn import functional
except ImportError as error:
    sys.exit(f"error: PyTorch 2.5 or later is needed: {error}")

HEAD_SIZE = 64
CHECKED_STEPS = 4
WARMUP_STEPS = 3


class Result(NamedTuple):
    """What one process got by itself. Those of one `kind` must agree."""

    place: str
    kind: str
    loss: float
    weights: str


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.to_heads(x).unflatten(-1, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class AdamW:
    """The fused kernel of torch.optim's AdamW. That class imports the compiler, which takes seconds."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        self.means = [torch.zeros_like(each) for each in weights]
        self.squares = [torch.zeros_like(each) for each in weights]
        self.steps = torch.zeros((), device=weights[0].device)

    def step(self) -> None:
        self.steps += 1
        with torch.no_grad():
            torch._fused_adamw_(
                self.weights,
                [each.grad for each in self.weights],
                self.means,
                self.squares,
                [],
                [self.steps] * len(self.weights),
                lr=3e-4,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.01,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


class Training:
    """A model from a fixed seed, with its optimizer and its tokens."""

    def __init__(self, options: argparse.Namespace, device: torch.device, together: bool) -> None:
        torch.manual_seed(0)
        width, words = options.width, options.words
        with device:
            self.model = nn.Sequential(
                nn.Embedding(words, width),
                *(Block(width) for _ in range(options.layers)),
                nn.LayerNorm(width),
                nn.Linear(width, words),
            )
        self.device = device
        self.has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
        self.optimizer = AdamW(list(self.model.parameters()))
        if together:
            self.model = nn.parallel.DistributedDataParallel(self.model)
            torch.manual_seed(1 + dist.get_rank())
        # Each token is its forerunner plus 7, which a model can learn.
        first = torch.randint(words, (options.batch, 1), device=device)
        self.tokens = (first + 7 * torch.arange(options.length + 1, device=device)) % words

    def steps(self, count: int) -> float:
        """Trains, waits until that is done, and gives the last loss."""
        for _ in range(count):
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.has_bf16):
                scores = self.model(self.tokens[:, :-1])
                loss = functional.cross_entropy(scores.flatten(0, 1), self.tokens[:, 1:].flatten())
            self.model.zero_grad()
            loss.backward()
            self.optimizer.step()
        return float(loss.detach())

    def digest(self) -> str:
        sums = [
            int(weights.detach().view(torch.int32).sum()) for weights in self.model.parameters()
        ]
        return hashlib.sha256(repr(sums).encode()).hexdigest()[:8]


def train_alone(
    options: argparse.Namespace, device: torch.device, place: str, spoil: bool
) -> Result:
    training = Training(options, device, together=False)
    first = training.steps(1)
    if spoil:
        next(reversed(list(training.model.parameters()))).data.view(torch.int32)[0] ^= 1 << 22
    loss = training.steps(CHECKED_STEPS - 1)
    if not loss < first:
        sys.exit(f"error: on {place} the loss went from {first} to {loss}, and did not fall")
    if device.type == "cuda":
        kind = torch.cuda.get_device_name()
    else:
        with open("/proc/cpuinfo") as lines:
            kind = next((line for line in lines if line.startswith("model name")), "")
    return Result(place, f"{kind} {torch.__version__}", loss, training.digest())


def disagreements(results: list[Result]) -> list[str]:
    """Lines that tell of each result that is not the commonest of its kind."""
    lines = []
    for own in results:
        like = [each for each in results if each.kind == own.kind]
        counts = Counter((each.loss, each.weights) for each in like)
        (loss, weights), most = counts.most_common(1)[0]
        if (own.loss, own.weights) == (loss, weights):
            continue
        lines.append(
            f"disagreement: {own.place} got the loss {own.loss!r} and weights {own.weights},"
            f" where the same seed otherwise gave {loss!r} and {weights}"
        )
        # In a tie between two devices, either may be the wrong one.
        is_outvoted = counts[own.loss, own.weights] < most
        if is_outvoted or all(each.place == own.place for each in like):
            _host, device = own.place.split(" ", 1)
            lines.append(f"at fault: {device}")
    return lines


def disagreements_together(results: list[Result]) -> list[str]:
    """The same after training together. A link can be the cause, so no device is blamed."""
    for own in results:
        first = next(each for each in results if each.kind == own.kind)
        if not math.isfinite(own.loss):
            return [f"disagreement: training together gave {own.place} the loss {own.loss}"]
        if own.weights != first.weights:
            outcome = f"{own.place} with other weights than {first.place}"
            return [f"disagreement: training together left {outcome}"]
    return []


def of_all_ranks(own: list[Result]) -> list[Result]:
    if not dist.is_initialized():
        return own
    gathered: list[list[Result]] = [[] for _ in range(dist.get_world_size())]
    dist.all_gather_object(gathered, own)
    return [result for of_rank in gathered for result in of_rank]


def interface_towards(host: str) -> "str | None":
    """The network interface from which this host reaches another."""
    get_address = 0x8915  # SIOCGIFADDR
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 9))
        except OSError:
            return None
        own = socket.inet_aton(probe.getsockname()[0])
        for _, name in socket.if_nameindex():
            try:
                answer = fcntl.ioctl(probe, get_address, struct.pack("256s", name.encode()))
            except OSError:
                continue
            if answer[20:24] == own:
                return name
    return None


def join(options: argparse.Namespace, rank: int, ranks: int) -> None:
    # Gloo would announce what the host's name resolves to, which is often 127.0.1.1.
    if options.nodes > 1 and (interface := interface_towards(os.environ["MASTER_ADDR"])):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if options.device == "cuda" else "gloo",
        init_method=options.meet_at,
        rank=rank,
        world_size=ranks,
        # Across nodes the step's own timeout comes first, so that NCCL can still be asked who hangs.
        timeout=datetime.timedelta(minutes=3 if options.nodes == 1 else 24 * 60),
    )


def work(local_rank: int, options: argparse.Namespace) -> None:
    ranks = options.nodes * options.processes
    rank = options.node_rank * options.processes + local_rank
    torch.set_num_threads(1)
    if options.device == "cuda":
        torch.cuda.set_device(local_rank)
        device = torch.device("cuda", local_rank)
        place = f"{socket.gethostname()} GPU {torch.cuda.get_device_properties(device).uuid}"
    else:
        device = torch.device("cpu")
        place = f"{socket.gethostname()} process {local_rank}"

    torch.set_deterministic_debug_mode("error")
    spoil = options.flip_a_bit and rank == ranks - 1
    results = [train_alone(options, device, place, flips) for flips in (False, spoil)]
    torch.set_deterministic_debug_mode("default")
    if ranks > 1:
        join(options, rank, ranks)
    own, results = results[0], of_all_ranks(results)

    training = Training(options, device, together=ranks > 1)
    training.steps(WARMUP_STEPS)
    started = time.perf_counter()
    loss = training.steps(options.steps)
    seconds = time.perf_counter() - started
    together = of_all_ranks([own._replace(loss=loss, weights=training.digest())])
    if rank == 0:
        tokens = ranks * options.steps * options.batch * options.length
        print(f"torch version: {torch.__version__}")
        for line in disagreements(results) or disagreements_together(together):
            print(line)
        print(f"ranks={ranks} tokens_per_s={tokens / seconds:.1f} loss={results[0].loss!r}")
        sys.stdout.flush()
    if ranks > 1:
        dist.destroy_process_group()
        # Freeing the model at times deadlocks: it holds Python's global lock and waits for a thread
        # of Gloo, which waits for that lock. So the process ends with the model alive.
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    for name in ("layers", "width", "words", "length", "batch", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--processes", type=int, default=1, help="on each node")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=0)
    parser.add_argument("--meet-at", default=f"file://{os.getcwd()}/meeting", help="a URL")
    parser.add_argument("--flip-a-bit", action="store_true", help="to prove the check")
    options = parser.parse_args()
    if options.width % HEAD_SIZE or options.steps < 1:
        parser.error(f"--width must be a multiple of {HEAD_SIZE}, and --steps at least 1")
    if options.processes == 1:
        work(0, options)
    else:
        # Forked before CUDA starts, so that the processes need not import PyTorch again.
        torch.multiprocessing.start_processes(
            work, (options,), options.processes, start_method="fork"
        )


if __name__ == "__main__":
    main()
