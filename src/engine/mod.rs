//! What is known of each kind of engine.

pub mod vllm;
