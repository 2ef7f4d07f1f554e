//! The blocks in one layer of each family.

mod hybrid;
mod latent;
pub mod parts;
mod transformer;

pub use self::hybrid::{granite_hybrid, nemotron_h, qwen_hybrid};
pub use self::latent::{deepseek, deepseek_v4, glm_moe};
pub use self::transformer::{
    chatglm, gemma, gemma4, gpt_oss, llama, llama4, mistral, mixtral, muse_glimmer, opt, qwen,
};
