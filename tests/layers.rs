//! The rules of ARCHITECTURE.md on who may import and spell what, checked against the source.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

/// `profile` or the engines' benchmarks have these options too.
const SHARED_OPTIONS: [&str; 8] = [
    "--served-model-name",
    "--model",
    "--max-num-seqs",
    "--tensor-parallel-size",
    "--quantization",
    "--dtype",
    "--kv-cache-dtype",
    "--device",
];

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

/// The flags that an engine's folder lists.
fn flags_of(engine: &str) -> Vec<String> {
    let listing = read(format!("src/engine/{engine}/flag.rs"));
    let flags = listing.split('"').filter(|word| word.starts_with("--") && !SHARED_OPTIONS.contains(word));
    flags.map(String::from).collect()
}

#[test]
fn only_an_engines_folder_spells_its_flags_and_metrics() {
    const ENGINES: [&str; 2] = ["vllm", "sglang"];
    let own_words = ENGINES.map(|engine| [flags_of(engine), vec![format!("{engine}:")]].concat());
    let aliases = ENGINES.map(|engine| read(format!("src/engine/{engine}/arguments.rs")));
    assert!(own_words.iter().all(|words| words.len() > 40), "{own_words:?}");
    for (path, code) in
        sources(Path::new("src")).into_iter().filter(|(path, _)| path != Path::new("src/engine/mod.rs"))
    {
        let place = ENGINES.iter().position(|engine| path.starts_with(format!("src/engine/{engine}")));
        // Both engines have some flags, one's may be an alias in the other, or begin as the other's does.
        let is_foreign = |word: &&String| {
            place.is_none_or(|own| {
                !own_words[own].contains(word) && !aliases[own].contains(&format!("{word:?}"))
            })
        };
        let is_spelled = |word: &&String| {
            let goes_on = |next: char| !word.ends_with(':') && (next == '-' || next.is_ascii_alphabetic());
            code.split(word.as_str()).skip(1).any(|rest| !rest.starts_with(goes_on))
        };
        let spelled: Vec<_> = own_words.iter().flatten().filter(is_foreign).filter(is_spelled).collect();
        assert!(spelled.is_empty(), "{path:?} spells {spelled:?}");
    }
}
