//! What a piece of GPU work is for, told from the words that kernel libraries put in their names.

use serde::Serialize;

/// What a kernel computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum KernelClass {
    /// Attention and recurrent layers.
    Attention,
    /// Dense matrix products.
    MatrixProducts,
    /// Experts' products and their routing.
    Experts,
    /// Collectives and copies between GPUs.
    Communication,
    /// Other copies.
    Copies,
    /// Choosing tokens.
    Sampling,
    /// Norms, activations, rotations, casts and small reductions.
    Elementwise,
    /// CUDA graphs that were traced as a whole.
    Graphs,
    /// Kernels of no known family.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkKind {
    pub class: KernelClass,
    pub is_host_copy: bool,
}

/// The first family with a word in the name wins, so the more specific come first.
/// Names are compared in lower case and without underscores.
#[rustfmt::skip]
const FAMILIES: &[(KernelClass, &[&str])] = &[
    // The compiler names these kernels after all the operators nearby, whatever they do themselves.
    (KernelClass::Elementwise, &["tritonpoi", "tritonred", "tritonper"]),
    (KernelClass::Communication, &[
        "nccl", "rccl", "nvshmem", "deepep", "allreduce", "allgather", "reducescatter", "alltoall", "all2all",
        "crossdevicereduce", "quickreduce", "sendrecv", "multimem",
    ]),
    (KernelClass::Experts, &[
        "moe", "expert", "routing", "router", "groupedgemm", "groupgemm", "gemmgrouped", "groupproblemshape",
        "topkgating", "topksoftmax", "groupedtopk", "expandinputrows",
        // Triton's own library of kernels for experts.
        "matmulogs", "finalizematmul", "bitmatrix", "topkforward",
    ]),
    (KernelClass::Copies, &[
        "reshapeandcache", "concatandcache", "storekv", "copyblocks", "swapblocks", "memcpy", "memset",
        "batchedcopy", "copybuffer", "fillbuffer",
    ]),
    (KernelClass::Attention, &[
        "attention", "attn", "flashfwd", "fmha", "sdpa", "flashmla", "mladecode", "mlafwd", "kernelmha",
        "kvcachekernel", "mergestate", "reducesegments", "sparsemla", "mlasparse", "mqalogits",
        "fwdkernelstage", "fwdgroupedkernel",
        "mamba", "selectivescan", "selectivestate", "causalconv", "chunkscan", "chunkstate", "deltarule",
        "fusedrecurrent", "replayssm",
    ]),
    (KernelClass::MatrixProducts, &[
        "gemm", "gemv", "matmul", "cublas", "nvjet", "xmma", "cijk", "marlin", "machete", "scaledmm", "splitk",
        "tritontem", "bmm", "lorashrink", "loraexpand",
    ]),
    (KernelClass::Sampling, &[
        "sampl", "topk", "topp", "argmax", "softmax", "multinomial", "gumbel", "exponential", "penalt", "logit",
        "logprob", "bitmask", "radixsort", "temperature", "minpkernel", "rejection",
    ]),
    (KernelClass::Elementwise, &[
        "elementwise", "norm", "rotary", "rope", "silu", "gelu", "swiglu", "actandmul", "activation", "quant",
        "embedding",
    ]),
];

/// Common words that are tried last, since the template arguments may hold a more specific one.
const LAST_RESORTS: &[(KernelClass, &[&str])] = &[
    (KernelClass::MatrixProducts, &["cutlass"]),
    (KernelClass::Copies, &["copy"]),
    (KernelClass::Elementwise, &["reduce", "gather", "scatter", "index", "scan", "fill", "at::native"]),
];

impl KernelClass {
    /// Classifies a kernel. `path`, the function and its namespaces, is tried before the rest of `signature`, in which
    /// an argument's type may be named after anything.
    pub fn of(path: &[&str], signature: &str) -> Self {
        let plain = |name: &str| name.to_ascii_lowercase().replace('_', "");
        let (path, signature) = (plain(&path.join("::")), plain(signature));
        let find = |families: &[(Self, &[&str])], name: &str| {
            let family = families.iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
            family.map(|(class, _)| *class)
        };
        match (find(FAMILIES, &path), find(FAMILIES, &signature)) {
            // CUTLASS's grouped products differ from the others in a template argument alone.
            (Some(Self::MatrixProducts), Some(Self::Experts)) => Self::Experts,
            (own, any) => own.or(any).or_else(|| find(LAST_RESORTS, &path)).unwrap_or(Self::Other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::KernelClass::*;
    use super::*;
    use crate::trace::kernel;

    #[test]
    fn the_kernels_of_the_usual_libraries_are_known() {
        for (signature, class) in [
            ("void flashinfer::BatchDecodeWithPagedKVCacheKernel<2u>(Params)", Attention),
            (
                "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<T>>>(P)",
                Attention,
            ),
            ("fmhaSm100fKernel_QkvBfloat16OBfloat16H128PagedKvCausal", Attention),
            ("_selective_scan_update_kernel", Attention),
            ("nvjet_tst_128x64_64x8_2x1_v_bz_TNT", MatrixProducts),
            ("void marlin::Marlin<__half, 256>(int4 const*)", MatrixProducts),
            ("void wvSplitK_hf_sml_<__hip_bfloat16, 64>(int)", MatrixProducts),
            ("void cutlass::device_kernel<GemmUniversal<GroupProblemShape<int>>>(Params)", Experts),
            ("void marlin_moe_wna16::Marlin<__half, 256>(int4 const*)", Experts),
            ("void vllm::moe::topkGatingSoftmax<4, 128>(float const*)", Experts),
            ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)", Communication),
            ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*)", Communication),
            ("void vllm::reshape_and_cache_flash_kernel<float>(float const*)", Copies),
            ("void flashinfer::sampling::TopKTopPSamplingFromProbKernel<1024u>(float*)", Sampling),
            ("void at::native::reduce_kernel<512, at::native::ArgMaxOps<float>>(T)", Sampling),
            ("void at::native::reduce_kernel<512, at::native::MeanOps<float>>(T)", Elementwise),
            ("void flashinfer::norm::FusedAddRMSNormKernel<8u, half>(half*)", Elementwise),
            ("triton_poi_fused_mul_silu_unified_attention_3", Elementwise),
            ("void vllm::rms_norm_kernel<float>(vllm::AttentionParams)", Elementwise),
            ("my_own_kernel(float*)", Other),
        ] {
            assert_eq!(KernelClass::of(&kernel::path(signature), signature), class, "{signature}");
        }
    }
}
