//! What a model asks of an attention backend, and of the GPUs that share its heads.

use super::block::{Attention, LayerBlock};
use super::cache::CacheStorage;
use super::model::Model;
use crate::units::Tokens;

/// Attention kernels take blocks in multiples of this many tokens.
const KERNEL_BLOCK: f64 = 16.0;

impl Model {
    pub fn has_latent_attention(&self) -> bool {
        self.has(|block| matches!(block, LayerBlock::LatentAttention(_) | LayerBlock::CompressedAttention(_)))
    }

    /// Of each kind of layer that has them.
    pub fn kv_heads(&self) -> impl Iterator<Item = u32> {
        self.attention().map(|attention| attention.kv_heads)
    }

    /// Each size once.
    pub fn head_dims(&self) -> Vec<u32> {
        let mut dims: Vec<_> = self.attention().map(|attention| attention.head_dim).collect();
        dims.sort_unstable();
        dims.dedup();
        dims
    }

    /// The tokens whose keys and values, in one layer, take as many bytes as one recurrent layer's state.
    pub fn block_for_state(&self, bytes_per_element: f64, tensor_parallel: u32) -> Option<Tokens> {
        let storage = CacheStorage { bytes_per_element, tensor_parallel };
        let largest = |bytes: &dyn Fn(&LayerBlock) -> f64| {
            self.blocks.iter().map(|group| bytes(&group.block)).filter(|bytes| *bytes > 0.0).reduce(f64::max)
        };
        let state = largest(&|block| block.cache_held(0.0, storage).0)?;
        let token = largest(&|block| block.kv_growth(storage).0)?;
        Some(Tokens((state / token / KERNEL_BLOCK).ceil() * KERNEL_BLOCK))
    }

    fn attention(&self) -> impl Iterator<Item = &Attention> {
        self.blocks.iter().filter_map(|group| match &group.block {
            LayerBlock::Attention(attention) => Some(attention),
            _ => None,
        })
    }
}
