//! What the fuzzer found.
