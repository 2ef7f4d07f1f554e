"""Takes the place of SGLang's model runner: loads nothing, and waits out each step."""

import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, ClassVar

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.model_runner_components.load_model_utils import LoadedModel
from sglang.srt.runtime_context import get_exec, get_model, get_parallel, get_schedule

from rig_core.physics import Model
from rig_core.stand_in import TOKENS, StandIn, wait

from .device import used

if TYPE_CHECKING:
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch


class Event(torch.cpu.Event):
    """Completes with the GPU work queued before `record`, so the overlap scheduler runs one step ahead."""

    queued_until: ClassVar[float] = 0.0
    when = 0.0

    def record(self, stream: object = None) -> None:
        self.when = Event.queued_until

    def query(self) -> bool:
        return time.monotonic() >= self.when

    def synchronize(self) -> None:
        wait(self.when)


class EmptyPool(MHATokenToKVPool):
    """The real pool, with buffers that have a shape and no storage."""

    device: str

    def _create_buffers_normal(self) -> None:
        device, self.device = self.device, "meta"
        super()._create_buffers_normal()
        self.device = device
        used["kv"] = sum(buffer.nbytes for buffer in self.k_buffer + self.v_buffer)


class NoModel(torch.nn.Module):
    def forward(self) -> None:
        pass


def _model(config: "ModelConfig") -> Model:
    return Model(config.hf_text_config, config.quantization, get_model().kv_cache_dtype, get_parallel().tp_size)


def _load(*, model_config: "ModelConfig", **_: object) -> LoadedModel:
    used["weights"] = _model(model_config).resident
    loader = SimpleNamespace(preloaded_weights_bytes=0)
    return LoadedModel(loader=loader, model=NoModel(), remote_instance_weight_info=None)


class TimedRunner(model_runner.ModelRunner):
    def init_cuda_graphs(self, capture_decode_cuda_graph: bool = True) -> None:
        self.eager_runner = self.prefill_cuda_graph_runner = self.decode_cuda_graph_runner = None
        own = range(self.gpu_id, self.gpu_id + 1)
        self.stand_in = StandIn(_model(self.model_config), own, sum(used.values()), exporter=self.gpu_id)

    def _forward_raw(self, batch: "ForwardBatch", pp_proxy_tensors: object) -> model_runner.ModelRunnerOutput:
        lengths, decodes = batch.seq_lens.tolist(), batch.forward_mode.is_decode()
        new = [1] * len(lengths) if decodes else batch.extend_seq_lens_cpu
        graphs = get_exec().graph.cuda_graph_config
        phase = graphs.decode if decodes else graphs.prefill
        has_graph = phase.backend != "disabled" and sum(new) <= phase.max_bs
        work = [(length - tokens, tokens) for length, tokens in zip(lengths, new, strict=True)]
        Event.queued_until = self.stand_in.run(work, has_graph)
        if get_schedule().disable_overlap_schedule:
            wait(Event.queued_until)
        logits = LogitsProcessorOutput(next_token_logits=torch.empty(len(lengths), 1))
        return model_runner.ModelRunnerOutput(logits_output=logits, can_run_graph=has_graph)

    def sample(self, logits_output: object, forward_batch: "ForwardBatch", **_: object) -> torch.Tensor:
        return torch.randint(TOKENS.start, TOKENS.stop, (forward_batch.batch_size,))


def install() -> None:
    torch.cpu.Event = Event
    model_runner.load_model_with_memory_saver = _load
    model_runner.ModelRunner = TimedRunner
