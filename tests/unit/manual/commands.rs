//! Generates docs/commands.md from the definitions of the command line.

use clap::{Arg, Command, CommandFactory, ValueEnum};

use crate::cli::args::Cli;
use crate::cli::exit::Exit;

const HEAD: &str = "# Commands\n\n<!-- Generated from src/cli: UPDATE_DOCS=1 cargo test manual -->\n";
/// A longer list, as of the causes, has a page of its own.
const MOST_CHOICES: usize = 8;

/// An option's row, with the commands that take it with that very text.
type OptionRow<'a> = (String, Vec<&'a str>);

fn manual() -> String {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let mut rows = Vec::<OptionRow>::new();
    for command in cli.get_subcommands() {
        for row in command.get_arguments().filter(|arg| arg.get_id() != "help").map(row) {
            match rows.iter_mut().find(|(known, _)| *known == row) {
                Some((_, takers)) => takers.push(command.get_name()),
                None => rows.push((row, vec![command.get_name()])),
            }
        }
    }
    let commands: String = cli.get_subcommands().map(|command| section(command, &rows)).collect();
    format!("{HEAD}{commands}\n## Shared options\n{}\n## Exit codes\n{}", shared(&rows), exit_codes())
}

fn section(command: &Command, rows: &[OptionRow]) -> String {
    let name = command.get_name();
    let shares = rows.iter().any(|(_, takers)| takers.len() > 1 && takers.contains(&name));
    let link = if shares { " Takes [shared options](#shared-options)." } else { "" };
    format!("\n## profile {name}\n\n{}.{link}\n{}", command.get_about().unwrap(), table(rows, &[name]))
}

fn shared(rows: &[OptionRow]) -> String {
    let mut groups = Vec::<&[&str]>::new();
    for (_, takers) in rows {
        if takers.len() > 1 && !groups.contains(&takers.as_slice()) {
            groups.push(takers);
        }
    }
    groups.iter().map(|takers| format!("\nFor `{}`:\n{}", takers.join("`, `"), table(rows, takers))).collect()
}

/// The options that just these commands take.
fn table(rows: &[OptionRow], takers: &[&str]) -> String {
    let body: String = rows.iter().filter(|(_, all)| all == takers).map(|(row, _)| row.as_str()).collect();
    if body.is_empty() { body } else { format!("\n| Argument | Meaning |\n|---|---|\n{body}") }
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let escape = if arg.is_last_set() { "-- " } else { "" };
    let name = format!("{short}{escape}{arg}").replace(['<', '>'], "");

    let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let defaults: Vec<_> = arg.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let takes_value = arg.get_action().takes_values();
    // Markdown would take what is in quotes, such as 'ttft.p95<500ms', for a tag.
    let quoted = regex_lite::Regex::new(r"\B'[^']+'\B").unwrap();
    let help = arg.get_help().map(|help| quoted.replace_all(&help.to_string(), "`$0`").into_owned());
    let sentences = [
        help.map(|help| help.replace(" [default:", ". Default:").trim_end_matches(']').to_owned()),
        (arg.is_required_set() && !arg.is_positional()).then(|| "Required".to_owned()),
        (takes_value && (1..=MOST_CHOICES).contains(&choices.len()))
            .then(|| format!("One of `{}`", choices.join("`, `"))),
        (takes_value && !defaults.is_empty()).then(|| format!("Default: `{}`", defaults.join(" "))),
        arg.get_env().map(|variable| format!("Variable: `{}`", variable.display())),
    ];
    format!("| `{name}` | {}. |\n", sentences.into_iter().flatten().collect::<Vec<_>>().join(". "))
}

fn exit_codes() -> String {
    let row = |exit: &Exit| {
        format!("| {} | {}. |\n", *exit as u8, exit.to_possible_value().unwrap().get_help().unwrap())
    };
    format!("\n| Code | Meaning |\n|---|---|\n{}", Exit::value_variants().iter().map(row).collect::<String>())
}

#[test]
fn the_manual_holds_the_commands_own_help() {
    super::update_or_compare("commands.md", &manual());
}
