//! Finds a kernel's own name in its C++ signature, mangled or not.

/// Libraries launch all their kernels through these wrappers, with the real kernel as a template argument.
const LAUNCHERS: [&str; 6] = ["Kernel", "Kernel2", "kernel", "device_kernel", "kentry", "trampoline_kernel"];

/// The function's name with its namespaces, outermost first. Each part is a substring of `signature`.
pub fn path(signature: &str) -> Vec<&str> {
    let read = if signature.starts_with("_Z") { mangled_path } else { plain_path };
    let (outer, arguments) = read(signature.strip_prefix("void ").unwrap_or(signature));
    let inner = match outer.last() {
        Some(function) if LAUNCHERS.contains(function) => first_class(arguments, read),
        _ => None,
    };
    inner.or(Some(outer).filter(|outer| !outer.is_empty())).unwrap_or_else(|| vec![signature])
}

/// The first template argument that is a class, and neither a number nor a guard for an architecture.
fn first_class(mut arguments: &str, read: fn(&str) -> (Vec<&str>, &str)) -> Option<Vec<&str>> {
    /// Launchers put at most a few numbers before the kernel.
    const MOST_SKIPPED: usize = 4;
    for _ in 0..MOST_SKIPPED {
        let (path, rest) = read(arguments.get(1..).filter(|_| arguments.starts_with(['<', ',', 'I']))?);
        let is_class = |name: &&str| name.starts_with(char::is_alphabetic) && !name.starts_with("enable_");
        if path.last().is_some_and(is_class) {
            return Some(path);
        }
        arguments = rest;
    }
    None
}

/// `a::(anonymous namespace)::b<int>(float)` gives `[a, b]` and `<int>(float)`.
fn plain_path(text: &str) -> (Vec<&str>, &str) {
    let mut path = Vec::new();
    let mut rest = text.trim_start();
    loop {
        for unnamed in ["(anonymous namespace)::", "<unnamed>::"] {
            rest = rest.strip_prefix(unnamed).unwrap_or(rest);
        }
        let (name, after) = rest.split_at(rest.find([':', '<', '>', '(', ',']).unwrap_or(rest.len()));
        path.extend(Some(name.trim()).filter(|name| !name.is_empty()));
        match after.strip_prefix("::") {
            Some(deeper) => rest = deeper,
            None => return (path, after),
        }
    }
}

/// Itanium mangling writes each name after its length: `_ZN1a2bcIiEEvf` gives `[a, bc]` and `IiEEvf`.
/// No more of it is needed, and ROCm leaves mangled just the names that demanglers refuse.
fn mangled_path(text: &str) -> (Vec<&str>, &str) {
    let mut rest = text;
    // Skip numeric template arguments, such as `Li256E`.
    while let Some((_, after)) = rest.strip_prefix('L').and_then(|literal| literal.split_once('E')) {
        rest = after;
    }
    rest = rest.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '_');
    let mut path = Vec::new();
    loop {
        let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let Some((name, after)) = digits.parse().ok().and_then(|length| after.split_at_checked(length))
        else {
            return (path, rest);
        };
        path.push(name);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_arguments_and_launchers_are_left_out() {
        for (signature, expected) in [
            ("triton_poi_fused_0", "triton_poi_fused_0"),
            ("void vllm::rms_norm_kernel<c10::Half>(c10::Half*, int)", "vllm rms_norm_kernel"),
            ("void at::(anonymous namespace)::Cat<at::Type<2u>, 4>(int)", "at Cat"),
            ("void <unnamed>::softmax_warp<float, (int)6>(T2 *)", "softmax_warp"),
            ("void cutlass::Kernel2<cutlass_80_sgemm>(cutlass_80_sgemm::Params)", "cutlass_80_sgemm"),
            ("void cutlass::device_kernel<flash::enable_sm90<flash::Fwd<int>>>(T)", "flash Fwd"),
            ("void ck_tile::kentry<256, 1, ck_tile::Fmha<int>>(T)", "ck_tile Fmha"),
            ("kernel(int*, float*)", "kernel"),
            ("_ZN5aiter8add_normIDF16bLi256EEEvPT0_", "aiter add_norm"),
            ("_ZN7ck_tile6kentryILi1ENS_7RmsnormINS_4PipeEEEEvv", "Rmsnorm"),
            ("_Z4gemvPf", "gemv"),
        ] {
            assert_eq!(path(signature).join(" "), expected);
        }
    }

    #[test]
    fn a_signature_that_makes_no_sense_is_its_own_name() {
        for signature in ["", "<>", "_Z99short", "_Z1é", "_Z99999999999999999999999x"] {
            assert_eq!(path(signature), [signature]);
        }
    }
}
