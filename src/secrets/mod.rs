//! What may be shown or stored. A secret is replaced by a placeholder, which names the shell variable that
//! stands in for it in a restart command.

pub mod environment;
mod harmless;
mod names;
mod placeholders;
#[cfg(test)]
mod tests;
mod text;
mod url;

pub use self::names::{is_free_form, is_harmless_entry, is_secret};
pub use self::placeholders::{
    NOT_SHOWN, Placeholders, is_variable, keep_apart, split_placeholder, variables_in,
};
pub use self::text::{TextOwner, redact_line, redact_reply, redact_value};
