//! The flags and values that SGLang's argument parser takes.

use crate::engine::flags::Dialect;
use crate::engine::obstacles::{one_of, takes};
use crate::engine::sglang::edited_flags::Flags;
use crate::engine::sglang::flag::Flag::{self, *};
use crate::engine::sglang::flag::Generation;
use crate::serving::Severity::{Refused, Unsure};
use crate::serving::{DTYPES, OFF, Obstacle};

const KV_TYPES: [&str; 5] = ["auto", "fp8_e4m3", "fp8_e5m2", "bf16", "bfloat16"];
const KV_TYPES_OF_V0: [&str; 1] = ["fp4_e2m1"];
const KV_TYPES_OF_V1: [&str; 5] = ["mxfp8", "int8", "nvfp4", "fp4_mx_block16", "fp4_e4m3_block16"];

pub fn invalid(flags: Flags, flag: Flag, value: &str) -> Option<Obstacle> {
    lacking(flags, flag).or_else(|| invalid_value(flags.generation(), flag, value))
}

fn lacking(flags: Flags, flag: Flag) -> Option<Obstacle> {
    let (only, name) = (flag.only_in().filter(|_| !flags.was_given(flag))?, flag.name());
    match flags.launch.generation() {
        Some(own) => Refused
            .unless(own == only, || format!("{name} is a flag of {}, not of {}", only.name(), own.name())),
        None => {
            Some(Unsure.because(format!("{name} is only in {}, and the version was not read", only.name())))
        }
    }
}

fn invalid_value(generation: Generation, flag: Flag, value: &str) -> Option<Obstacle> {
    let takes = |is_valid, what| takes(flag.name(), value, is_valid, what);
    let is_count = value.parse::<u32>().is_ok_and(|count| count >= 1);
    let is_positive = value.parse().is_ok_and(|number: f64| number > 0.0 && number.is_finite());
    match flag {
        // Only these take a suffix such as `8k`.
        ContextLength | MaxTotalTokens | MaxPrefillTokens => takes(
            Flag::parse_number(value).is_some_and(|size| size >= 1.0 && size.fract() == 0.0),
            "a whole number from 1",
        ),
        ChunkedPrefillSize => takes(is_count || value == "-1", "a whole number from 1, or -1"),
        MaxRunningRequests | MaxQueuedRequests | TpSize | PpSize | DpSize | AttnDpSize | EpSize
        | PageSize | CudaGraphMaxBs | CudaGraphMaxBsDecode | TokenizerWorkerNum | MaxLorasPerBatch
        | MaxDeviceLoras => takes(is_count, "a whole number from 1"),
        HicacheSize => takes(value.parse::<u32>().is_ok(), "a whole number of GB"),
        HicacheRatio | ScheduleConservativeness => takes(is_positive, "a number above 0"),
        MemFractionStatic => {
            takes(value.parse().is_ok_and(|share: f64| share > 0.0 && share < 1.0), "a share between 0 and 1")
        }
        Dtype => one_of(flag.name(), value, &DTYPES),
        KvCacheDtype => {
            let own = if generation == Generation::V0 { &KV_TYPES_OF_V0[..] } else { &KV_TYPES_OF_V1 };
            one_of(flag.name(), value, &[&KV_TYPES, own].concat())
        }
        _ => Refused.unless(value != OFF || !Flag::is_switch(flag.name()), || {
            format!("{0} has no negative form. To take it away, give {0}=null", flag.name())
        }),
    }
}
