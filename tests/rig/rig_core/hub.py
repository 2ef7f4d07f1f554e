"""Lays out a Hugging Face cache with model shapes and a small tokenizer, and no weights."""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers


def shape(
    kind: str, layers: int, hidden: int, heads: int, kv_heads: int, width: int, vocab: int, context: int, **more: object
) -> dict[str, object]:
    architectures = {
        "llama": "Llama",
        "qwen2": "Qwen2",
        "qwen3": "Qwen3",
        "qwen3_moe": "Qwen3Moe",
        "mistral": "Mistral",
    }
    return {
        "architectures": [f"{architectures[kind]}ForCausalLM"], "model_type": kind, "num_hidden_layers": layers,
        "hidden_size": hidden, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128,
        "intermediate_size": width, "vocab_size": vocab, "max_position_embeddings": context, "hidden_act": "silu",
        "tie_word_embeddings": False, "torch_dtype": "bfloat16", "bos_token_id": 1, "eos_token_id": 2, **more,
    }  # fmt: skip


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [128, 128]}
MODELS = {
    "meta-llama/Llama-3.1-8B-Instruct": shape("llama", 32, 4096, 32, 8, 14336, 128256, 131072),
    "meta-llama/Llama-3.3-70B-Instruct": shape("llama", 80, 8192, 64, 8, 28672, 128256, 131072),
    "mistralai/Mistral-Small-24B-Instruct-2501": shape(
        "mistral", 40, 5120, 32, 8, 32768, 131072, 32768, sliding_window=None
    ),
    "Qwen/Qwen2.5-7B-Instruct": shape("qwen2", 28, 3584, 28, 4, 18944, 152064, 32768),
    "Qwen/Qwen3-4B": shape("qwen3", 36, 2560, 32, 8, 9728, 151936, 40960, tie_word_embeddings=True),
    "Qwen/Qwen3-8B": shape("qwen3", 36, 4096, 32, 8, 12288, 151936, 40960),
    "Qwen/Qwen3-14B": shape("qwen3", 40, 5120, 40, 8, 17408, 151936, 40960),
    "Qwen/Qwen3-32B": shape("qwen3", 64, 5120, 64, 8, 25600, 151936, 40960),
    "Qwen/Qwen3-32B-FP8": shape("qwen3", 64, 5120, 64, 8, 25600, 151936, 40960, quantization_config=FP8),
    "Qwen/Qwen3-30B-A3B": shape(
        "qwen3_moe", 48, 2048, 32, 4, 6144, 151936, 40960,
        num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768,
    ),
}  # fmt: skip


def lay_out_model(folder: Path, config: dict[str, object]) -> None:
    words = ["<unk>", "<s>", "</s>"] + [f"w{n}" for n in range(3, 32000)]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>",
        "chat_template": "{% for m in messages %}{{ m['content'] }} {% endfor %}",
    }  # fmt: skip
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer.save(str(folder / "tokenizer.json"))


def lay_out(home: Path) -> None:
    revision = "0" * 40
    for name, config in MODELS.items():
        repo = home / "hub" / f"models--{name.replace('/', '--')}"
        lay_out_model(repo / "snapshots" / revision, config)
        (repo / "refs").mkdir(exist_ok=True)
        (repo / "refs" / "main").write_text(revision)


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]))
