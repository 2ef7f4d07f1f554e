"""vLLM, as the rig's commands start and read it."""

from rig_core.engine import Engine

ENGINE = Engine(
    name="vLLM",
    program="vllm",
    server_module=".api_server",
    model_flags=("--model",),
    needed_flags=(),
    port=8000,
    ready_path="/health",
    setup_paths={"version": "/version"},
    case_folders=("tests/cases", "tests/rig/cases"),
)
