//! The rules of ARCHITECTURE.md on who may import and spell what, checked against the source.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

/// These are `profile`'s own options too.
const OWN_OPTIONS: [&str; 6] =
    ["--model", "--max-num-seqs", "--tensor-parallel-size", "--quantization", "--dtype", "--kv-cache-dtype"];

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each file under `folder`, without its tests and comments.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let names = fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let of = |path: PathBuf| match path.to_str().unwrap() {
        _ if root.join(&path).is_dir() => sources(&path),
        name if !name.ends_with(".rs") || name.ends_with("tests.rs") || name.ends_with("fuzzing.rs") => {
            Vec::new()
        }
        _ => {
            let text = read(&path);
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            vec![(path, lines.filter(|line| !line.trim_start().starts_with("//")).collect())]
        }
    };
    names.flat_map(|name| of(folder.join(name))).collect()
}

#[test]
fn a_folder_imports_only_those_before_it_in_the_table() {
    let page = read("ARCHITECTURE.md");
    let table =
        page.lines().skip_while(|line| !line.starts_with("| In `src/`")).take_while(|line| !line.is_empty());
    let names = table.skip(2).flat_map(|row| row.split('|').nth(1).unwrap().split(','));
    let order: Vec<_> = names.map(|name| name.trim_matches([' ', '`', '/'])).collect();
    let place = |name: &str| order.iter().position(|listed| *listed == name);
    for (path, code) in sources(Path::new("src")) {
        let folder = path.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs");
        if matches!(folder, "lib" | "main") {
            continue;
        }
        let own = place(folder).unwrap_or_else(|| panic!("ARCHITECTURE.md does not list {folder}"));
        for import in code.split("crate::").skip(1) {
            let paths = import
                .strip_prefix('{')
                .map_or(vec![import], |group| group.split('}').next().unwrap().split(", ").collect());
            for imported in
                paths.iter().map(|path| path.split(|c: char| !c.is_ascii_lowercase()).next().unwrap())
            {
                assert!(place(imported).is_some_and(|other| other <= own), "{path:?} imports {imported}");
            }
        }
    }
}

#[test]
fn only_vllms_folder_spells_its_flags_and_metrics() {
    let listing = read("src/engine/vllm/flag.rs");
    let flags: Vec<_> =
        listing.split('"').filter(|word| word.starts_with("--") && !OWN_OPTIONS.contains(word)).collect();
    assert!(flags.len() > 40, "{flags:?}");
    for (path, code) in sources(Path::new("src")) {
        let is_allowed = path.starts_with("src/engine/vllm") || path == Path::new("src/engine/mod.rs");
        let spelled = flags.iter().chain(&["vllm:"]).find(|word| code.contains(**word));
        assert!(is_allowed || spelled.is_none(), "{path:?} spells {spelled:?}");
    }
}
