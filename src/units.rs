//! Quantities that carry their unit, and values that carry where they came from.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};

use serde::{Deserialize, Serialize};

macro_rules! quantities {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
        #[serde(transparent)]
        pub struct $name(pub f64);

        #[allow(dead_code, reason = "every quantity gets the same operations")]
        impl $name {
            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }

            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div<f64> for $name {
            type Output = Self;
            fn div(self, divisor: f64) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self(0.0), Add::add)
            }
        }
    )*};
}

macro_rules! rates {
    ($($amount:ident => $rate:ident),*) => {$(
        impl Div<Seconds> for $amount {
            type Output = $rate;
            fn div(self, time: Seconds) -> $rate {
                $rate(self.0 / time.0)
            }
        }

        impl Div<$rate> for $amount {
            type Output = Seconds;
            fn div(self, rate: $rate) -> Seconds {
                Seconds(self.0 / rate.0)
            }
        }

        impl Mul<Seconds> for $rate {
            type Output = $amount;
            fn mul(self, time: Seconds) -> $amount {
                $amount(self.0 * time.0)
            }
        }
    )*};
}

quantities!(Seconds, Bytes, Flops, Tokens, Joules);
quantities!(BytesPerSecond, FlopsPerSecond, TokensPerSecond, Watts, DollarsPerHour);
quantities!(Megahertz, Celsius);
rates!(Bytes => BytesPerSecond, Flops => FlopsPerSecond, Tokens => TokensPerSecond, Joules => Watts);

impl Seconds {
    /// Reads these seconds as Unix time. A value out of range becomes 1970.
    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_second(self.0 as i64).unwrap_or_default()
    }
}

impl Bytes {
    pub const MIB: Self = Self(1024.0 * 1024.0);
    pub const GIB: Self = Self(1024.0 * 1024.0 * 1024.0);
}

impl DollarsPerHour {
    /// Divided by a throughput, this is the price of a million tokens.
    pub fn per_million_tokens_at_one_a_second(self) -> f64 {
        self.0 / 3600.0 * 1e6
    }
}

/// Where a setting came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Typed,
    CommandLine,
    ConfigFile,
    Log,
    ServerInfo,
    Metrics,
    Driver,
    ModelConfig,
    Catalog,
    Default,
    Inferred,
}

impl Origin {
    pub fn is_estimate(self) -> bool {
        matches!(self, Self::Catalog | Self::Default | Self::Inferred)
    }

    pub fn of<T>(self, value: Option<T>) -> Option<Known<T>> {
        value.map(|value| Known { value, origin: self })
    }
}

/// A value with its origin. What was not read is `None`, never zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Known<T> {
    pub value: T,
    pub origin: Origin,
}

/// A quotient, unless there is nothing to divide by.
pub fn ratio(amount: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| amount / whole).filter(|quotient| quotient.is_finite())
}
