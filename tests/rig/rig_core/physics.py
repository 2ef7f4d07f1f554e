"""How long the stand-in GPU takes for one engine step."""

import json
import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PretrainedConfig

GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_mib: int
    bandwidth: float  # bytes/s
    flops: float  # dense bf16
    link: float  # bytes/s to a peer GPU, one direction
    link_latency: float  # seconds per all-reduce
    watts: int
    sm_mhz: int
    capability: tuple[int, int]

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib * 2**20


GPUS = {
    "h100": Gpu("NVIDIA H100 80GB HBM3", 81559, 3350e9, 989e12, 450e9, 9e-6, 700, 1980, (9, 0)),
    "h200": Gpu("NVIDIA H200", 143771, 4800e9, 989e12, 450e9, 9e-6, 700, 1980, (9, 0)),
    "a100": Gpu("NVIDIA A100-SXM4-80GB", 81920, 2039e9, 312e12, 300e9, 12e-6, 400, 1410, (8, 0)),
    "l40s": Gpu("NVIDIA L40S", 46068, 864e9, 362e12, 16e9, 35e-6, 350, 2520, (8, 9)),
    "l4": Gpu("NVIDIA L4", 23034, 300e9, 121e12, 16e9, 35e-6, 72, 2040, (8, 9)),
    "4090": Gpu("NVIDIA GeForce RTX 4090", 24564, 1008e9, 165e12, 8e9, 45e-6, 450, 2520, (8, 9)),
    "5090": Gpu("NVIDIA GeForce RTX 5090", 32607, 1792e9, 209e12, 16e9, 40e-6, 575, 2410, (12, 0)),
}


def present_gpu() -> Gpu:
    return GPUS[os.environ["RIG_GPU"]]


@dataclass(frozen=True)
class Tuning:
    """What differs from one real host to the next. Set with RIG_TUNING='{"clock": 0.5}'."""

    bandwidth: float = 0.80  # share of peak that streaming weights reaches
    kv_bandwidth: float = 0.78  # share of peak that attention reaches
    flops: float = 0.62  # share of peak that large matrix products reach
    overlap: float = 2.0  # p of the p-norm that blends memory time and compute time
    kernel_us: float = 45.0  # small kernels, per layer
    launch_us: float = 520.0  # host time per layer without CUDA graphs
    host_ms: float = 0.9  # host time to prepare a step
    clock: float = 1.0  # below 1: the GPU is thermally throttled
    acceptance: float = 0.7  # chance that each draft token is accepted

    @staticmethod
    def from_env() -> "Tuning":
        return Tuning(**json.loads(os.environ.get("RIG_TUNING", "{}")))


@dataclass(frozen=True)
class Step:
    seconds: float
    memory_bytes: float
    flops: float


class Model:
    """A dense or mixture-of-experts decoder with full attention, as one of `tp` ranks holds it."""

    def __init__(self, hf: "PretrainedConfig", quantization: str | None, kv_dtype: str, tp: int) -> None:
        self.fp8_weights, self.fp8_kv = "fp8" in (quantization or ""), kv_dtype.startswith("fp8")
        weight_bytes, kv_bytes = 1 if self.fp8_weights else 0.53 if quantization else 2, 1 if self.fp8_kv else 2
        self.layers, self.hidden, self.tp = hf.num_hidden_layers, hf.hidden_size, tp
        self.head = getattr(hf, "head_dim", None) or self.hidden // hf.num_attention_heads
        self.q_width = hf.num_attention_heads * self.head
        self.kv_heads = max(1, hf.num_key_value_heads // tp)
        self.experts = getattr(hf, "num_experts", 0) or getattr(hf, "num_local_experts", 0) or 1
        self.chosen = getattr(hf, "num_experts_per_tok", 1)
        width = getattr(hf, "moe_intermediate_size", None) or hf.intermediate_size
        self.attention = self.layers * 2 * self.hidden * (self.q_width + hf.num_key_value_heads * self.head) / tp
        self.expert = self.layers * 3 * self.hidden * width / tp
        self.lm_head = hf.vocab_size * self.hidden / tp
        self.weight_bytes = weight_bytes
        self.kv_per_token = self.layers * 2 * self.kv_heads * self.head * kv_bytes
        tables = 1 if hf.tie_word_embeddings else 2
        self.resident = (self.attention + self.experts * self.expert) * weight_bytes + tables * self.lm_head * 2

    def step(self, gpu: Gpu, tuning: Tuning, work: list[tuple[int, int]]) -> Step:
        """`work` holds (tokens already computed, tokens to compute now) for each request."""
        tokens = sum(new for _, new in work)
        fp8_math = self.fp8_weights and gpu.capability >= (8, 9)
        bandwidth = gpu.bandwidth * tuning.clock**0.6
        flops = gpu.flops * tuning.flops * tuning.clock

        def blend(memory_s: float, compute_s: float) -> float:
            return math.pow(memory_s**tuning.overlap + compute_s**tuning.overlap, 1 / tuning.overlap)

        touched = self.experts * (1 - (1 - self.chosen / self.experts) ** tokens)
        weights = (self.attention + touched * self.expert) * self.weight_bytes + self.lm_head * 2
        linear = 2 * tokens * (self.attention + self.chosen * self.expert) + 2 * len(work) * self.lm_head
        kv = self.kv_per_token * sum(old + new for old, new in work)
        scores = 4 * self.layers * self.q_width / self.tp * sum(new * (old + new / 2) for old, new in work)
        seconds = (
            blend(weights / (bandwidth * tuning.bandwidth), linear / (flops * (1.6 if fp8_math else 1)))
            + blend(kv / (bandwidth * tuning.kv_bandwidth), scores / (flops * 0.8))
            + self.layers * tuning.kernel_us * 1e-6 / tuning.clock
        )
        if self.tp > 1:
            sent = 2 * (self.tp - 1) / self.tp * tokens * self.hidden * 2
            seconds += 2 * self.layers * (gpu.link_latency + sent / (gpu.link * 0.75))
        return Step(seconds, weights + kv, linear + scores)
