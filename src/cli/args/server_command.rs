//! The value of `--command`: a server's command line, as it is typed in a shell or pasted from a script.

use crate::engine;
use crate::secrets::is_secret;

/// A server's own words, without their secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct TypedCommand {
    pub words: Vec<String>,
    /// Something stood before them, such as variables or `uv run`, that a restart needs too.
    pub had_prefix: bool,
}

/// The error repeats no value, since one may be a key.
pub fn parse(typed: &str) -> Result<TypedCommand, String> {
    let mut all = split(typed).ok_or("a quote in it is not closed")?;
    if start_in(&all).is_none() {
        all = all.into_iter().flat_map(with_entry_point).collect();
    }
    let start = start_in(&all).ok_or(
        "it starts no server. Write 'vllm serve MODEL FLAGS' or 'sglang serve MODEL FLAGS', in quotes, also for a \
         container's arguments",
    )?;
    let words = up_to_its_end(&all[start..]);

    let mut flag = "the model";
    for word in &words {
        if word.starts_with('-') {
            flag = word.split('=').next().unwrap_or_default();
        }
        if has_variable(word) && !is_secret(flag) {
            return Err(format!("the value of {flag} has a shell variable. Write its value out"));
        }
    }
    let words = engine::of_command(&words).redact_command(words, &Default::default());
    Ok(TypedCommand { words, had_prefix: start > 0 })
}

fn start_in(words: &[String]) -> Option<usize> {
    (0..words.len()).find(|start| engine::read_command(&words[*start..]).is_some())
}

/// `word`, and after an engine's image the command that it runs.
fn with_entry_point(word: String) -> Vec<String> {
    let entry_point = engine::KINDS.iter().find_map(|kind| kind.entry_point(&word)).unwrap_or_default();
    [word].into_iter().chain(entry_point.iter().map(ToString::to_string)).collect()
}

/// The command that was pasted into `text` on rows of its own, if there is exactly one. `text` may be cut off.
pub fn pasted_in(text: &str) -> Option<TypedCommand> {
    let rows: Vec<_> = text
        .split(['\r', '\n'])
        .filter(|row| !row.is_empty())
        .map(|row| row.trim_start_matches(['>', '$', '`', ' ', '\t']).trim_end_matches(['`', ' ']))
        .collect();
    let is_runner = |program: &str| ["docker", "podman", "uv"].contains(&program);
    let starts_server = |row: &str| {
        let words = row.split_whitespace().skip_while(|word| word.contains('=') || *word == "sudo");
        let words: Vec<_> = words.map(String::from).collect();
        engine::read_command(&words).is_some()
            || matches!(&words[..], [_, run, ..] if run == "run" && is_runner(&words[0]))
    };
    let goes_on = |pair: &[&str]| pair[0].ends_with('\\') || pair[1].starts_with("--");
    let mut starts =
        (0..rows.len()).filter(|at| starts_server(rows[*at]) && (*at == 0 || !rows[at - 1].ends_with('\\')));
    let rows = &rows[starts.next().filter(|_| starts.next().is_none())?..];
    let last = rows.windows(2).position(|pair| !goes_on(pair))?;
    // What stood before it, or in the shell's environment, is not known.
    parse(&rows[..=last].join("\n")).ok().map(|command| TypedCommand { had_prefix: true, ..command })
}

/// The words of a script, with `;` between its commands. A line that is indented or starts with a flag continues the
/// one before it even without a backslash, as in YAML.
fn split(script: &str) -> Option<Vec<String>> {
    let (mut all, mut command) = (Vec::new(), String::new());
    for line in script.lines().map(str::trim_end) {
        let is_new = command.ends_with('\n') && !line.is_empty() && !line.starts_with([' ', '\t', '-']);
        if is_new && let Some(words) = shlex::split(&command) {
            let end = (!words.is_empty()).then(|| ";".to_owned());
            all.extend(words.into_iter().chain(end));
            command.clear();
        }
        command.extend(line.strip_suffix('\\').map_or([line, "\n"], |continued| [continued, " "]));
    }
    all.extend(shlex::split(&command)?);
    Some(all)
}

/// A shell ends a command at a pipe, a redirection or the next command.
fn up_to_its_end(words: &[String]) -> Vec<String> {
    let is_operator = |word: &str| {
        let is_redirection = word.trim_start_matches(|first: char| first.is_ascii_digit()).starts_with('>');
        is_redirection || word.starts_with(['|', '&', ';']) || word == "<"
    };
    let mut own = Vec::new();
    for word in words.iter().take_while(|word| !is_operator(word)) {
        own.push(word.trim_end_matches([';', '&']).to_owned());
        if word.ends_with([';', '&']) {
            break;
        }
    }
    own
}

fn has_variable(word: &str) -> bool {
    let opens_one =
        |after: &str| after.starts_with(|next: char| next.is_ascii_uppercase() || "{(@_".contains(next));
    word.starts_with('$') || word.contains("=$") || word.split('$').skip(1).any(opens_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_from_a_script_is_cut_to_the_servers_own_words() {
        let own = ["vllm", "serve", "m", "--max-num-seqs", "8"].map(String::from);
        for (typed, had_prefix) in [
            (" vllm serve m \\\r\n  --max-num-seqs '8'  # few\n", false),
            ("#!/bin/sh\nvllm serve \\ \nm\n--max-num-seqs\n  8\necho done\n", false),
            ("export A='one\ntwo'\nvllm serve m --max-num-seqs 8", true),
            ("vllm serve m --max-num-seqs 8 2>&1 | tee log", false),
            ("cd /srv && CUDA_VISIBLE_DEVICES=1 nohup uv run vllm serve m --max-num-seqs 8 >log &", true),
            ("vllm serve m --max-num-seqs 8; echo done", false),
        ] {
            assert_eq!(parse(typed), Ok(TypedCommand { words: own.to_vec(), had_prefix }), "{typed}");
        }
    }

    #[test]
    fn a_pasted_command_counts_only_if_it_is_whole_alone_and_on_its_own_rows() {
        let words = |text| pasted_in(text).map(|command| command.words.join(" "));
        for text in [
            "I run:\n```\n$ A=1 vllm serve m \\\n  --max-num-seqs 8\n```\n",
            "> `vllm serve m --max-num-seqs 8`\n> It is slow.",
            "vllm serve m\r--max-num-seqs 8\r\nINFO a line",
            "sudo docker run --gpus all \\\n  vllm/vllm-openai:v0.11.0 m \\\n  --max-num-seqs 8\nINFO a line",
        ] {
            assert_eq!(words(text).as_deref(), Some("vllm serve m --max-num-seqs 8"), "{text}");
        }
        for text in [
            "I run vllm serve m and it is slow\nINFO a line",
            "vllm serve m\nand then\nvllm serve m --enforce-eager\nINFO a line",
            "vllm serve m \\\n  --max-num-seqs 1",
        ] {
            assert_eq!(words(text), None, "{text}");
        }
    }

    #[test]
    fn a_variable_may_stand_only_for_a_secret() {
        assert!(parse("vllm serve m --api-key $KEY").is_ok());
        assert!(parse("vllm serve m --max-num-seqs=${SEATS}").unwrap_err().contains("of --max-num-seqs has"));
        assert!(parse("vllm serve $model").unwrap_err().contains("of the model has"));
        assert!(!parse("vllm serve m --api-key sk-1234").unwrap().words.concat().contains("sk-1234"));
    }
}
