//! What the measured server would deliver with other flags, GPUs or traffic: ranges around `model::predict`.

mod anchor;
mod boundary;
pub mod capacity;
mod ensemble;
mod error;
mod estimate;
mod forecaster;
pub mod headroom;
mod outcome;
pub mod range;
mod scenario;
mod what_if;

pub use self::forecaster::{Forecaster, Preview};
pub use self::outcome::{Effect, Forecast};
pub use self::scenario::{NoForecast, OtherTraffic, Question};
pub use self::what_if::WhatIf;
