"""SGLang, as the rig's commands start and read it."""

from rig_core.engine import Engine

ENGINE = Engine(
    name="SGLang",
    program="sglang",
    server_module=".launch_server",
    model_flags=("--model-path", "--model"),
    needed_flags=("--enable-metrics",),
    port=30000,
    ready_path="/ready",
    setup_paths={"server_info": "/server_info"},
    case_folders=("tests/rig/cases/sglang",),
)
