//! Names the variables that stand in for secrets, so that two different secrets never share one.

use std::collections::{BTreeMap, BTreeSet};

use super::names::is_secret;

pub const START: &str = "<secret:";
/// Replaces a secret in a message, where no variable will be substituted for it.
pub const NOT_SHOWN: &str = "<not shown>";

pub fn placeholder(variable: &str) -> String {
    format!("{START}{variable}>")
}

/// Splits at the first placeholder: the text before it, its variable, and the text after it.
pub fn split_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(START).find_map(|(start, _)| {
        let (before, rest) = text.split_at(start);
        let (variable, after) = rest.strip_prefix(START)?.split_once(['>', '<'])?;
        let is_closed = rest[START.len() + variable.len()..].starts_with('>');
        (is_closed && is_variable(variable)).then_some((before, variable, after))
    })
}

/// The variables that stand for the secrets in `words`.
pub fn variables_in(words: &[String]) -> BTreeSet<String> {
    let splits = words.iter().flat_map(|word| {
        std::iter::successors(split_placeholder(word), |(_, _, after)| split_placeholder(after))
    });
    splits.map(|(_, variable, _)| variable.to_owned()).collect()
}

/// Whether `name` is a valid name for a shell variable.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Renames the variables of `words` that are `taken`. Words that were redacted separately may have the same
/// variable for different secrets.
pub fn keep_apart(words: &[String], taken: &BTreeSet<String>) -> Vec<String> {
    let own = variables_in(words);
    if own.is_disjoint(taken) {
        return words.to_vec();
    }
    let mut names = Names { taken: &own | taken, ..Names::default() };
    let renamed: BTreeMap<_, _> =
        own.intersection(taken).map(|old| (old.as_str(), names.claim(old))).collect();
    let rename = |word: &String| {
        let (mut new, mut rest) = (String::new(), word.as_str());
        while let Some((before, variable, after)) = split_placeholder(rest) {
            new +=
                &format!("{before}{}", placeholder(renamed.get(variable).map_or(variable, String::as_str)));
            rest = after;
        }
        new + rest
    };
    words.iter().map(rename).collect()
}

/// Issues the placeholders of one command line or text.
#[derive(Default)]
pub struct Placeholders {
    names: Names,
    /// The variable for each name and secret.
    issued: BTreeMap<(String, String), String>,
    /// The server's variables, by their value.
    holders: BTreeMap<String, Vec<String>>,
}

impl Placeholders {
    /// New placeholders avoid the `taken` names. A variable of `environment` is used only for the secret that it holds.
    pub fn beside(mut taken: BTreeSet<String>, environment: &BTreeMap<String, String>) -> Self {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in environment.iter().filter(|(name, _)| is_variable(name)) {
            taken.insert(name.clone());
            holders.entry(value.clone()).or_default().push(name.clone());
        }
        Self { names: Names { taken, ..Names::default() }, holders, issued: BTreeMap::new() }
    }

    /// The placeholder for `secret`, whose variable is named after `name`.
    pub fn replace(&mut self, name: &str, secret: &str) -> String {
        if secret.is_empty() || matches!(split_placeholder(secret), Some(("", _, ""))) {
            return secret.to_owned();
        }
        let wanted = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        // A variable that was exported for an earlier restart is in the server's environment, and is used again.
        let mut holders = self.holders.get(secret).into_iter().flatten();
        let holder = holders
            .clone()
            .find(|name| name.starts_with(&wanted))
            .or_else(|| holders.find(|name| is_secret(name)));
        let variable = self.issued.entry((wanted.clone(), secret.to_owned()));
        placeholder(variable.or_insert_with(|| holder.cloned().unwrap_or_else(|| self.names.claim(&wanted))))
    }
}

#[derive(Default)]
struct Names {
    taken: BTreeSet<String>,
    /// The last number tried for each name, so that thousands of secrets under one name take linear time.
    tries: BTreeMap<String, usize>,
}

impl Names {
    /// Reserves the first free name among `wanted`, `wanted_2`, and so on.
    fn claim(&mut self, wanted: &str) -> String {
        let tries = self.tries.entry(wanted.to_owned()).or_default();
        loop {
            *tries += 1;
            let name = if *tries == 1 { wanted.to_owned() } else { format!("{wanted}_{tries}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
