//! `profile diagnose`: one round, or the loop of them in a terminal.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use crate::cli::args::{Format, RoundArgs};
use crate::cli::exit::RunError;
use crate::cli::files::clashes;
use crate::cli::files::page::PageFile;
use crate::cli::measure::live::Poller;
use crate::cli::runtime::block_on;
use crate::cli::{files, measure, output};
use crate::report::document::Document;
use crate::report::html::Page;
use crate::report::{self, rounds};
use crate::session::Session;
use crate::session::fleet_round::FleetRound;
use crate::session::measurement::Ending;
use crate::session::wait::GroupWait;

pub fn run(args: &RoundArgs, once: bool, html: Option<PathBuf>) -> Result<(), RunError> {
    let mut file = html.map(|path| PageFile::new(path, args)).transpose()?;
    let log_is_piped = args.server.server_log.as_deref() == Some(Path::new("-"));
    let is_past = !args.server.from.is_empty() || args.stored.prometheus.is_some();
    let single = once || is_past || args.output.format != Format::Text || log_is_piped;
    if single || !std::io::stdin().is_terminal() {
        let (judged, _) = measure::one_round(args)?;
        let page = || Page::of_fleet_round(&judged, args.verbose);
        args.output.print_with_page(
            || report::fleet::diagnosis(&judged, args.verbose),
            || report::json::diagnose(&judged),
            page,
        )?;
        return Ok(file.map_or(Ok(()), |file| file.write(&page()))?);
    }
    let resumes = clashes::resumes(args);
    let name = |first: &Path| if resumes { files::rounds::next(first) } else { first.to_owned() };
    let record = args.record.as_deref().map(name);
    let (mut session, inputs) = measure::prepare(args, record.as_deref())?;
    let outcome = block_on(async {
        repeat(args, &mut session, Poller::new(&args.server, inputs, true).await?, record, file.as_mut())
            .await
    });
    // Show the rounds so far, even if an error ended the loop.
    if !session.rounds().is_empty() {
        output::write(b"\n")?;
        output::text(&rounds::table(&session.rounds()))?;
    }
    file.iter().for_each(PageFile::announce);
    Ok(outcome?)
}

async fn repeat(
    args: &RoundArgs,
    session: &mut Session,
    mut poller: Poller,
    mut record: Option<PathBuf>,
    mut file: Option<&mut PageFile>,
) -> anyhow::Result<()> {
    if args.record.is_none() {
        output::note(
            "Nothing is saved. --record run.jsonl.zst keeps each round, and --baseline resumes from one.",
        );
    }
    let mut first_contact = true;
    loop {
        let wait = match poller.measure(record.as_deref(), true).await? {
            (Err(error), _) if first_contact => return Err(error),
            (Err(_), Ending::Quit) => return Ok(()),
            (Err(_), _) | (_, Ending::Lost) => {
                let engine = poller.engine();
                output::note(format!(
                    "This round begins again: {engine} restarted or went away in mid-measurement."
                ));
                GroupWait::after_loss(poller.servers(), args.server.window())
            }
            (Ok(mut fleet), ending) => {
                measure::add_spans(&mut fleet, args)?;
                let judged = session.judge(fleet);
                show(&judged, args, record.as_deref(), ending)?;
                let wait = GroupWait::after_round(judged.lead(), args.server.window());
                if judged.is_under_load() {
                    session.keep(judged);
                    record = args.record.as_deref().map(files::rounds::next);
                    file.iter_mut().for_each(|file| file.update(&Page::of_session(session, args.verbose)));
                } else if session.kept().is_empty() {
                    file.iter_mut()
                        .for_each(|file| file.update(&Page::of_fleet_round(&judged, args.verbose)));
                }
                let Some(wait) = wait.filter(|_| ending == Ending::Complete) else { return Ok(()) };
                wait
            }
        };
        first_contact = false;
        if !poller.wait(wait).await {
            return Ok(());
        }
        record.as_deref().map_or(Ok(()), files::rounds::abandon)?;
        output::write(b"\n")?;
    }
}

fn show(judged: &FleetRound, args: &RoundArgs, record: Option<&Path>, ending: Ending) -> anyhow::Result<()> {
    let saved = record.map(|path| format!("Saved as {}.", path.display()));
    let prompt = (ending == Ending::Complete).then(|| rounds::prompt(judged.lead()));
    let closing = saved.into_iter().chain(prompt).map(Document::remark).collect();
    output::text(&report::fleet::diagnosis(judged, args.verbose).then(closing))
}
