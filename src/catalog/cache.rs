//! What a block caches for a request, and what attending to it costs.

use super::block::{CompressedAttention, LayerBlock, product};
use crate::units::{Bytes, Flops};

/// How the cache is stored and divided among GPUs.
#[derive(Clone, Copy)]
pub struct CacheStorage {
    pub bytes_per_element: f64,
    pub tensor_parallel: u32,
}

impl LayerBlock {
    /// The cache bytes that each further token adds for good, on one GPU. Windows and indexers are left out.
    pub fn kv_growth(&self, storage: CacheStorage) -> Bytes {
        let entries = match self {
            Self::Attention(attention) if attention.window.is_some() => 0.0,
            Self::CompressedAttention(attention) => attention.compressed(1.0),
            Self::Indexer(_) => 0.0,
            _ => self.entries_held(1.0),
        };
        self.entry(storage) * entries
    }

    /// The cache bytes that one request holds on one GPU.
    pub fn cache_held(&self, context: f64, storage: CacheStorage) -> Bytes {
        self.entry(storage) * self.entries_held(context) + self.state(storage)
    }

    /// The cache bytes moved in one decode step of one request on one GPU. A recurrent state is read and written whole.
    pub fn cache_traffic(&self, context: f64, storage: CacheStorage) -> Bytes {
        self.entry(storage) * self.entries_attended(context) + self.state(storage) * 2.0
    }

    /// The FLOPs to score the keys and sum the values, for one token.
    pub fn attention_flops(&self, context: f64, heads: f64) -> Flops {
        let multiply_adds_per_entry = match self {
            Self::Attention(attention) => heads * product(2, attention.head_dim),
            Self::CompressedAttention(attention) => heads * product(2, attention.head_dim),
            // The cheaper of MLA's two forms, which prefill uses. Decode does more.
            Self::LatentAttention(attention) => {
                let dims = [attention.nope_dim, attention.rope_dim, attention.value_dim];
                heads * dims.map(f64::from).iter().sum::<f64>()
            }
            // Halved, because it runs in fp8 and attention is weighed against the 16-bit peak.
            Self::Indexer(indexer) => product(indexer.heads, indexer.head_dim) / 2.0,
            _ => 0.0,
        };
        Flops(2.0 * multiply_adds_per_entry * self.entries_attended(context))
    }

    /// One entry of the cache, on one GPU.
    fn entry(&self, CacheStorage { bytes_per_element, tensor_parallel }: CacheStorage) -> Bytes {
        let is_quantized = bytes_per_element < 2.0;
        Bytes(match self {
            // A KV head cannot be split, so with more GPUs than heads, each GPU holds a copy of one.
            Self::Attention(attention) => {
                let heads = attention.kv_heads.div_ceil(tensor_parallel.max(1));
                2.0 * product(heads, attention.head_dim) * bytes_per_element
            }
            // In the other kinds all heads share one vector, so every GPU holds it whole.
            Self::LatentAttention(attention) => {
                let [latent, rope] = [attention.kv_rank, attention.rope_dim].map(f64::from);
                if attention.top_k.is_some() && is_quantized {
                    // `fp8_ds_mla`: a 4-byte scale per 128 elements, and the rotary part in 16 bits.
                    latent + latent / 128.0 * 4.0 + rope * 2.0
                } else {
                    (latent + rope) * bytes_per_element
                }
            }
            Self::CompressedAttention(attention) => {
                let [width, rope] = [attention.head_dim, attention.rope_dim].map(f64::from);
                // Quantized, it has a one-byte scale per 64 elements, and the rotary part in 16 bits.
                if is_quantized {
                    width - rope + width / 64.0 + rope * 2.0
                } else {
                    width * bytes_per_element
                }
            }
            // An indexer's keys are always fp8, with a 4-byte scale.
            Self::Indexer(indexer) => f64::from(indexer.head_dim) + 4.0,
            _ => 0.0,
        })
    }

    fn entries_held(&self, context: f64) -> f64 {
        match self {
            Self::Attention(attention) if attention.borrows_cache => 0.0,
            Self::LatentAttention(_) => context,
            Self::CompressedAttention(attention) => attention.recent(context) + attention.compressed(context),
            _ => self.entries_attended(context),
        }
    }

    fn entries_attended(&self, context: f64) -> f64 {
        match self {
            Self::Attention(attention) => at_most(context, attention.window),
            Self::LatentAttention(attention) => at_most(context, attention.top_k),
            Self::CompressedAttention(attention) => {
                attention.recent(context) + at_most(attention.compressed(context), attention.top_k)
            }
            Self::Indexer(indexer) => context / indexer.ratio.map_or(1.0, f64::from),
            _ => 0.0,
        }
    }

    /// The recurrent state, and the convolution's last inputs in 16 bits, on one GPU.
    fn state(&self, storage: CacheStorage) -> Bytes {
        let (recurrent, conv_channels, kernel) = match self {
            Self::DeltaNet(net) => (
                product(net.value_heads, net.value_dim) * product(net.key_dim, net.state_bytes),
                net.conv_channels(),
                net.kernel,
            ),
            Self::Mamba(mamba) => (
                product(mamba.heads, mamba.head_dim) * product(mamba.state, mamba.state_bytes),
                mamba.conv_channels(),
                mamba.kernel,
            ),
            _ => return Bytes(0.0),
        };
        Bytes(recurrent + conv_channels * (f64::from(kernel) - 1.0) * 2.0)
            / f64::from(storage.tensor_parallel.max(1))
    }
}

impl CompressedAttention {
    fn recent(&self, context: f64) -> f64 {
        context.min(f64::from(self.window))
    }

    fn compressed(&self, context: f64) -> f64 {
        self.ratio.map_or(0.0, |ratio| context / f64::from(ratio))
    }
}

fn at_most(entries: f64, limit: Option<u32>) -> f64 {
    limit.map_or(entries, |limit| entries.min(f64::from(limit)))
}

#[cfg(test)]
mod tests {
    use crate::catalog::model_named;
    use crate::units::{Bytes, Flops, Tokens};

    #[test]
    fn tensor_parallelism_splits_the_cache_until_each_gpu_has_one_head() {
        let llama = model_named("Llama-3.1-8B-Instruct").unwrap();
        let per_token = |gpus| llama.cache_held(Tokens(1.0), 2.0, gpus).0;
        assert_eq!([1, 2, 8, 16].map(per_token), [131_072.0, 65_536.0, 16_384.0, 16_384.0]);
    }

    #[test]
    fn sliding_layers_stop_growing_at_their_window() {
        let muse = model_named("Muse-Glimmer-30B").unwrap();
        assert_eq!(muse.cache_read(Tokens(1000.0), 2.0, 1), Bytes(1000.0 * (13_312.0 + 39_936.0)));
        assert_eq!(muse.cache_read(Tokens(10_000.0), 2.0, 1), Bytes(10_000.0 * 13_312.0 + 2048.0 * 39_936.0));
        assert!(!muse.keeps_whole_context());
    }

    #[test]
    fn a_recurrent_state_is_split_among_gpus_and_moved_twice_a_step() {
        let qwen = model_named("Qwen3.8-27B").unwrap();
        let state = Bytes(153_944_064.0);
        assert_eq!(qwen.kv_bytes_per_token(2.0), Bytes(65_536.0));
        assert_eq!(qwen.cache_held(Tokens(0.0), 2.0, 1), state);
        assert_eq!(qwen.cache_held(Tokens(0.0), 1.0, 2), state / 2.0);
        assert_eq!(qwen.cache_read(Tokens(1.0), 2.0, 1), state * 2.0 + Bytes(65_536.0));
    }

    #[test]
    fn every_gpu_holds_the_whole_latent_cache() {
        let deepseek = model_named("DeepSeek-V3").unwrap();
        assert_eq!(deepseek.cache_held(Tokens(1.0), 2.0, 8), Bytes(70_272.0));
        assert!(deepseek.keeps_whole_context());
    }

    #[test]
    fn sparse_attention_reads_its_top_k_while_the_indexer_scans_everything() {
        let deepseek = model_named("DeepSeek-V3.2").unwrap();
        let context = Tokens(100_000.0);
        assert_eq!(deepseek.cache_read(context, 1.0, 8), Bytes(61.0 * (2048.0 * 656.0 + 100_000.0 * 132.0)));
        assert_eq!(deepseek.cache_held(context, 1.0, 8), Bytes(61.0 * 100_000.0 * (656.0 + 132.0)));
    }

    #[test]
    fn compressed_attention_keeps_a_window_and_a_fraction_of_the_rest() {
        let flash = model_named("DeepSeek-V4-Flash").unwrap();
        let (windows, fine, coarse) = (43.0 * 128.0, 21.0 * 3200.0, 20.0 * 100.0);
        let held = (windows + fine + coarse) * 584.0 + fine * 132.0;
        assert_eq!(flash.cache_held(Tokens(12_800.0), 1.0, 4), Bytes(held));
        let read = (windows + 21.0 * 512.0 + coarse) * 584.0 + fine * 132.0;
        assert_eq!(flash.cache_read(Tokens(12_800.0), 1.0, 4), Bytes(read));
    }

    #[test]
    fn attention_costs_four_flops_per_query_element_and_token_in_reach() {
        let gpt_oss = model_named("gpt-oss-20b").unwrap();
        let expected = 4.0 * 64.0 * 64.0 * 12.0 * (1000.0 + 128.0);
        assert_eq!(gpt_oss.attention_flops(Tokens(1000.0)), Flops(expected));
    }
}
