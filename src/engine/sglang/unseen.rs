//! What SGLang's metrics give no evidence of.

use crate::serving::Unseen;

pub const ALL: &[Unseen] = &[
    Unseen {
        cause: "engine-stalled",
        what: "That it was paused on purpose",
        why: "A paused engine that holds requests looks like one that hangs.",
    },
    Unseen {
        cause: "failing-requests",
        what: "Errors and rejections of streamed requests",
        why: "An error inside a stream has the status 200.",
    },
    Unseen {
        cause: "kv-leak",
        what: "Any leak",
        why: "SGLang checks its idle pool itself, and its gauge also counts what open sessions keep.",
    },
    Unseen {
        cause: "lora-slots",
        what: "How many adapters are asked for",
        why: "Only those that run are counted. The rule fires when all slots are in use, and doubles them.",
    },
    Unseen {
        cause: "host-overhead",
        what: "A slow API server, in 0.5",
        why: "It times the first token of an unstreamed request at the 50th, which looks the same.",
    },
    Unseen {
        cause: "low-prefix-reuse",
        what: "Early eviction",
        why: "No metric times the cached blocks. `--sessions` and a falling hit rate still show it.",
    },
];
