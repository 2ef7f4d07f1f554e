//! What the measured server would deliver with other flags: ranges around `model::predict`.

mod forecaster;
pub mod headroom;
pub mod range;
mod scenario;
mod what_if;

pub use self::forecaster::{Effect, Forecast, Forecaster, Preview};
pub use self::scenario::NoForecast;
pub use self::what_if::WhatIf;
