//! Whether a kernel waited for arithmetic or for memory.
//!
//! A trace holds no hardware counters, so this is reasoned from the kernel's class and its step's size.

use serde::Serialize;

use super::class::KernelClass;
use crate::serving::StepTokens;

/// What limits a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    /// Arithmetic.
    Compute,
    /// Memory bandwidth.
    Memory,
    /// Arithmetic or memory: the trace does not tell.
    Undecided,
}

/// A 16-bit matrix product does one operation per weight byte for each token, and data-centre GPUs can do 150 to 400
/// per byte read. Between these token counts, the limit depends on the GPU and the weights.
const FEW_TOKENS: u32 = 128;
const MANY_TOKENS: u32 = 512;
/// A token visits between a quarter and a thirty-second of the experts. Up to the first count no model's
/// experts see more than [`FEW_TOKENS`] each, and from the second none see fewer.
const FEW_TOKENS_FOR_EXPERTS: u32 = 4 * FEW_TOKENS;
const MANY_TOKENS_FOR_EXPERTS: u32 = 32 * FEW_TOKENS;

impl Resource {
    pub fn of(class: KernelClass, kernel: &str, step: Option<StepTokens>) -> Self {
        let by_size = |tokens: u32, few, many| match tokens {
            _ if tokens <= few => Self::Memory,
            _ if tokens >= many => Self::Compute,
            _ => Self::Undecided,
        };
        match (class, step) {
            // These do only a few operations for each byte, at any step size.
            (KernelClass::Elementwise | KernelClass::Copies | KernelClass::Sampling, _) => Self::Memory,
            (KernelClass::MatrixProducts, Some(step)) => by_size(step.total(), FEW_TOKENS, MANY_TOKENS),
            (KernelClass::Experts, Some(step)) => {
                by_size(step.total(), FEW_TOKENS_FOR_EXPERTS, MANY_TOKENS_FOR_EXPERTS)
            }
            // A decoding request reads its whole cache for one token, however large the batch.
            (KernelClass::Attention, Some(step)) => by_size(step.prompt, 0, MANY_TOKENS),
            (KernelClass::Attention | KernelClass::MatrixProducts, None) if is_for_few_tokens(kernel) => {
                Self::Memory
            }
            _ => Self::Undecided,
        }
    }
}

/// Whether the name marks a kernel made for decoding. Libraries keep separate kernels for it.
fn is_for_few_tokens(kernel: &str) -> bool {
    ["gemv", "wvSplitK", "paged_attention", "decode", "Decode"].iter().any(|word| kernel.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_decoding_batch_is_arithmetic_for_dense_weights_alone() {
        let step = Some(StepTokens { prompt: 0, output: 512 });
        let classes =
            [KernelClass::MatrixProducts, KernelClass::Experts, KernelClass::Attention, KernelClass::Other];
        assert_eq!(
            classes.map(|class| Resource::of(class, "k", step)),
            [Resource::Compute, Resource::Memory, Resource::Memory, Resource::Undecided]
        );
    }

    #[test]
    fn without_a_step_only_the_name_can_tell() {
        let resources =
            ["gemv2T_kernel", "xmma_gemm"].map(|name| Resource::of(KernelClass::MatrixProducts, name, None));
        assert_eq!(resources, [Resource::Memory, Resource::Undecided]);
    }
}
