//! Turns the catalogs into JSON, so that the program needs no TOML parser and no run pays for one.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=catalog");
    for (name, entries) in [("gpus", "gpu"), ("models", "model")] {
        let catalog: toml::Table = fs::read_to_string(format!("catalog/{name}.toml"))?.parse()?;
        let built = Path::new(&env::var("OUT_DIR")?).join(format!("{name}.json"));
        fs::write(built, serde_json::to_string(&catalog[entries])?)?;
    }
    Ok(())
}
