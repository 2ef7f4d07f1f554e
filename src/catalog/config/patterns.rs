//! The lists of module names, globs and `re:` patterns in quantization configs.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use regex_lite::Regex;

/// What checkpoints call the text decoder, rewritten so that every path starts `model.layers`.
const DECODER_NAMES: [(&str, &str); 9] = [
    ("model.language_model", "model"),
    (r"model\.language_model", "model"),
    ("language_model.model", "model"),
    (r"language_model\.model", "model"),
    ("language_model.lm_head", "lm_head"),
    (r"language_model\.lm_head", "lm_head"),
    ("language_model", "model"),
    ("backbone", "model"),
    ("transformer.encoder", "model"),
];

#[derive(Default)]
pub struct ModulePatterns {
    /// The exact names. They are in a set, since a config can list every matrix of every expert.
    names: HashSet<String>,
    globs: Vec<String>,
    regexes: Vec<Regex>,
}

impl ModulePatterns {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut all = Self::default();
        for pattern in patterns {
            all.add(pattern)?;
        }
        Ok(all)
    }

    pub fn add(&mut self, written: &str) -> Result<()> {
        let pattern =
            DECODER_NAMES.iter().fold(written.to_owned(), |text, (from, to)| text.replace(from, to));
        if let Some(regex) = pattern.strip_prefix("re:") {
            // Python's `re.match` anchors at the start only.
            let regex = Regex::new(&format!("^(?:{regex})"));
            self.regexes
                .push(regex.map_err(|_| anyhow!("the module pattern {written:?} is not understood"))?);
        } else if pattern.contains('*') {
            self.globs.push(pattern);
        } else {
            self.names.insert(pattern.trim_matches('.').to_owned());
        }
        Ok(())
    }

    /// Whether a pattern matches `path` or a module that contains it. Names match whole components, so `mlp.gate` does
    /// not match `mlp.gate_proj`.
    pub fn matches(&self, path: &str) -> bool {
        let dots = || path.match_indices('.').map(|(at, _)| at);
        let mut modules = dots().map(|end| &path[..end]).chain([path]);
        modules.any(|module| self.names_module(module))
            || self.regexes.iter().any(|regex| regex.is_match(path))
    }

    fn names_module(&self, module: &str) -> bool {
        let mut endings = module.match_indices('.').map(|(at, _)| &module[at + 1..]).chain([module]);
        endings.any(|ending| self.names.contains(ending)) || self.globs.iter().any(|glob| fits(glob, module))
    }
}

fn fits(glob: &str, text: &str) -> bool {
    let mut pieces = glob.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_their_authors_mean() {
        let path = "model.layers.12.mlp.gate_proj";
        for (pattern, expected) in [
            ("gate_proj", true),
            ("model.layers.12.mlp", true),
            ("model.language_model.layers.12.mlp.gate_proj", true),
            ("language_model.model.layers.12.", true),
            ("model.layers.*.mlp", true),
            ("*.12.*_proj", true),
            (r"re:.*mlp\.(gate|up)_proj", true),
            (r"re:model\.language_model\.layers\.\d+\.mlp", true),
            ("mlp.gate", false),
            ("*mlp.gate", false),
            ("model.layers.1", false),
            ("re:.*mlp.gate$", false),
            ("re:mlp", false),
            ("mtp*", false),
            ("vision_model.model.layers.12.mlp.gate_proj", false),
        ] {
            assert_eq!(ModulePatterns::new([pattern]).unwrap().matches(path), expected, "{pattern}");
        }
    }
}
