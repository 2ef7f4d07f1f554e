"""Takes the place of vLLM's GPU workers: sizes the KV pool, then waits out each step."""

import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes

from rig_core.physics import GIB, Model, present_gpu
from rig_core.stand_in import TOKENS, StandIn, wait

from .offload import Offload

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput

LARGEST_GRAPH = 512

T = TypeVar("T")


class ReadyAt(Future[T]):
    """A result that is known already and handed over at a set time."""

    def __init__(self, when: float, value: T) -> None:
        super().__init__()
        self.when, self.value = when, value

    def result(self, timeout: float | None = None) -> T:
        wait(self.when)
        return self.value


class TimedExecutor(Executor):
    def _init_executor(self) -> None:
        hf, tp = self.model_config.hf_text_config, self.parallel_config.tensor_parallel_size
        self.model = Model(hf, self.model_config.quantization, self.cache_config.cache_dtype, tp)
        self.drafts = self.speculative_config.num_speculative_tokens if self.speculative_config else 0
        self.requests: dict[str, tuple[int, int]] = {}  # id: (tokens computed, tokens to prefill)
        self.pending: ReadyAt[ModelRunnerOutput] = ReadyAt(0.0, None)
        self.offload: Offload | None = None
        transfer = self.vllm_config.kv_transfer_config
        if transfer and transfer.kv_connector == "OffloadingConnector":
            block_bytes = int(self.model.kv_per_token * self.cache_config.block_size)
            self.offload = Offload(block_bytes, self.parallel_config.world_size)

        claimed = present_gpu().memory_bytes * self.cache_config.resolved_gpu_memory_utilization
        activations = self.scheduler_config.max_num_batched_tokens * hf.hidden_size * 32
        logits = self.scheduler_config.max_num_seqs * hf.vocab_size * 16
        overhead = 1.6 * GIB + max(activations, logits)
        self.kv_bytes = self.cache_config.kv_cache_memory_bytes or int(claimed - self.model.resident - overhead)
        rank = self.parallel_config.data_parallel_index
        used = self.model.resident + overhead + self.kv_bytes - 0.4 * GIB
        self.stand_in = StandIn(self.model, range(rank * tp, (rank + 1) * tp), used, exporter=rank)

    def collective_rpc(
        self,
        method: str,
        timeout: float | None = None,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
        non_block: bool = False,
    ) -> list[object] | Future[list[object]]:
        answers: dict[str, Callable[[], object]] = {
            "get_kv_cache_layer_configs": self._layers,
            "get_supported_kv_cache_layouts": lambda: ["LBNHC"],
            "determine_available_memory": lambda: self.kv_bytes,
            "compile_or_warm_up_model": lambda: CompilationTimes(0.0, 0.0),
            "get_supported_tasks": lambda: ("generate",),
        }
        answer = [answers.get(method, lambda: None)()]
        return ReadyAt(0.0, answer) if non_block else answer

    def _layers(self) -> dict[str, object]:
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self.model.kv_heads,
            head_size=self.model.head,
            dtype=torch.uint8 if self.model.fp8_kv else torch.bfloat16,
        )
        return {f"model.layers.{n}.attn": FullAttentionManager.layer_config(spec) for n in range(self.model.layers)}

    def execute_model(
        self, scheduler_output: "SchedulerOutput", non_block: bool = False
    ) -> ModelRunnerOutput | Future[ModelRunnerOutput]:
        work, sampled = self._advance(scheduler_output)
        output = ModelRunnerOutput(req_ids=list(sampled), sampled_token_ids=list(sampled.values()))
        self.pending = ReadyAt(self._run(work) if work else 0.0, output)
        if self.offload:
            ends = max(self.pending.when, time.monotonic())
            output.kv_connector_output = self.offload.step(scheduler_output.kv_connector_metadata, ends)
        return self.sample_tokens(None, non_block)

    def sample_tokens(
        self, grammar_output: object, non_block: bool = False
    ) -> ModelRunnerOutput | Future[ModelRunnerOutput]:
        return self.pending if non_block else self.pending.result()

    def take_draft_token_ids(self) -> DraftTokenIds:
        ids = self.pending.value.req_ids
        return DraftTokenIds(ids, [random.choices(TOKENS, k=self.drafts) for _ in ids])

    def _advance(self, plan: "SchedulerOutput") -> tuple[list[tuple[int, int]], dict[str, list[int]]]:
        """Returns the step's work, as `Model.step` takes it, and the tokens that each request gets."""
        for request in plan.finished_req_ids:
            self.requests.pop(request, None)
        for new in plan.scheduled_new_reqs:
            self.requests[new.req_id] = (new.num_computed_tokens, len(new.prefill_token_ids))
        work, sampled = [], {}
        for request, count in plan.num_scheduled_tokens.items():
            computed, prefill = self.requests[request]
            drafts = len(plan.scheduled_spec_decode_tokens.get(request, ()))
            accepted = 0
            while accepted < drafts and random.random() < self.stand_in.tuning.acceptance:
                accepted += 1
            work.append((computed, count))
            computed += count - drafts + accepted
            self.requests[request] = (computed, prefill)
            sampled[request] = random.choices(TOKENS, k=1 + accepted) if computed >= prefill else []
        return work, sampled

    def _run(self, work: list[tuple[int, int]]) -> float:
        """Puts one step on the GPU's timeline and returns when it ends."""
        graphs = bool(self.vllm_config.compilation_config.cudagraph_mode)
        return self.stand_in.run(work, graphs and sum(new for _, new in work) <= LARGEST_GRAPH, self.drafts)

    def check_health(self) -> None:
        pass

    @classmethod
    def supports_async_scheduling(cls) -> bool:
        return True
