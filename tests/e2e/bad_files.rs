//! Files that are not what was asked for, under a cap on memory and time.

use crate::support::sandbox::Sandbox;

#[test]
fn an_endless_file_is_refused() {
    Sandbox::new().run_capped("ceiling --gpu h100 --model /dev/zero").could_not_measure("too large");
}
