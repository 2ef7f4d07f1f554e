//! `profile watch`: diagnosis beside production, until it is stopped.

mod listener;
mod screen;
mod stored;
mod watcher;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{IsTerminal, stdin};
use std::path::Path;

use anyhow::{Context, bail};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::listener::Listener;
use self::watcher::Watcher;
use crate::cli::args::{ServerArgs, WatchArgs};
use crate::cli::console::{Console, REDRAW};
use crate::cli::exit::RunError;
use crate::cli::files::clashes;
use crate::cli::inputs::UserInputs;
use crate::cli::measure::past;
use crate::cli::{feeds, output, runtime};
use crate::report::watch::metrics;
use crate::source::address::Address;
use crate::source::live::{self, FeedTask};
use crate::source::pace::POLL;
use crate::source::recording;
use crate::source::saved::{self, Saved};
use crate::words::some_of;

/// How many samples the thread that reads a recording may be ahead by.
const READ_AHEAD: usize = 4;

pub fn run(args: &WatchArgs) -> Result<(), RunError> {
    feeds::refuse_repeats(&args.server)?;
    if let Some(folder) = &args.capture_dir {
        clashes::check_captures(folder, &args.server, &args.hints)?;
    }
    let mut watcher = Watcher::new(args, UserInputs::of_server(&args.hints, &args.server)?)?;
    runtime::block_on(async {
        match &args.server.from[..] {
            [_, _, ..] => bail!("a watch follows one recording. Give --from once"),
            [path] => follow_recording(path, &mut watcher)
                .await
                .with_context(|| format!("cannot read {}", past::name_of(path))),
            [] => follow_and_serve(args, &RefCell::new(&mut watcher)).await,
        }
    })?;
    Ok(watcher.outcome()?)
}

/// The source and the listener take turns on one thread, and neither holds the watcher while it waits.
async fn follow_and_serve(args: &WatchArgs, watcher: &RefCell<&mut Watcher>) -> anyhow::Result<()> {
    let mut console = Console::open(watcher.borrow().has_view() && stdin().is_terminal())?;
    let follow = async {
        let Some(address) = &args.stored.prometheus else {
            return follow_servers(&args.server, watcher, &mut console).await;
        };
        let prometheus = feeds::prometheus(address, &args.stored, &args.server)?;
        stored::follow(&prometheus, args.server.duration, watcher, &mut console).await
    };
    let Some(address) = args.listen else { return follow.await };
    let listener = Listener::bind(address).await?;
    output::note(format!("Serving http://{}/metrics", listener.address));
    let now = if args.stored.prometheus.is_some() { stored::now } else { live::now };
    tokio::select! {
        outcome = follow => outcome,
        never = listener.serve(|| metrics::exposition(&watcher.borrow().watch, now())) => match never {},
    }
}

/// Waits until something listens on a default port, unless the user named the servers. `None` if the user quit.
async fn await_servers(
    args: &ServerArgs,
    watcher: &RefCell<&mut Watcher>,
    console: &mut Console,
) -> anyhow::Result<Option<Vec<Address>>> {
    loop {
        if let Some(servers) = feeds::servers(args).await? {
            return Ok(Some(servers));
        }
        watcher.borrow_mut().announce_waiting(console, &feeds::default_addresses(), "nothing listens there");
        watcher.borrow_mut().draw();
        tokio::select! {
            () = tokio::time::sleep(POLL) => {}
            () = console.quit() => return Ok(None),
        }
    }
}

/// Each feed keeps its own pace, so that one that hangs holds up no other.
async fn follow_servers(
    args: &ServerArgs,
    watcher: &RefCell<&mut Watcher>,
    console: &mut Console,
) -> anyhow::Result<()> {
    let Some(servers) = await_servers(args, watcher, console).await? else { return Ok(()) };
    let mut feeds = feeds::all(&servers, args)?;
    let names: Vec<_> = feeds.iter().filter(|feed| feed.is_server()).map(|feed| feed.target()).collect();
    let whom = some_of(&names);
    console.status(&format!("Reading {whom}"));

    let mut reads: FuturesUnordered<_> = feeds.iter_mut().map(|feed| feed.run(FeedTask::Poll)).collect();
    let (mut drawn_at, mut starting) = (None::<Instant>, BTreeSet::new());
    while !watcher.borrow().has_no_reader() {
        let (feed, samples) = tokio::select! {
            Some(read) = reads.next() => read,
            () = console.quit() => break,
        };
        let mut watcher = watcher.borrow_mut();
        let mut task = FeedTask::Poll;
        for sample in &samples {
            if watcher.take(sample) {
                task = watcher.watch.servers.setup_task(&sample.target);
            }
        }
        if feed.may_be_starting() {
            starting.insert(feed.target());
        } else {
            starting.remove(&feed.target());
        }
        reads.push(feed.run(task));

        let servers = &watcher.watch.servers;
        if servers.any_has_answered() {
            watcher.announce_watching(console, &whom);
        } else if servers.are_unreachable(names.len()) {
            let reason = servers.failure().to_owned();
            anyhow::ensure!(!starting.is_empty(), "cannot read the server at {whom}: {reason}");
            watcher.announce_waiting(console, &whom, &reason);
        }
        if drawn_at.is_none_or(|then| then.elapsed() >= REDRAW) {
            drawn_at = Some(Instant::now());
            watcher.draw();
        }
    }
    Ok(())
}

/// The file is read on a thread of its own, so that a signal is handled while a read from a pipe blocks.
async fn follow_recording(path: &Path, watcher: &mut Watcher) -> anyhow::Result<()> {
    let mut console = Console::open(false)?;
    let (sender, mut samples) = mpsc::channel(READ_AHEAD);
    let path = path.to_owned();
    let reader = tokio::task::spawn_blocking(move || {
        let Saved::Recording(input) = saved::open(&path)? else {
            bail!(
                "it is no recording, and has nothing to follow. Give a log, saved metrics or a benchmark result to `profile diagnose`"
            );
        };
        // Sending fails only when the process is about to end.
        recording::read(input, |sample| drop(sender.blocking_send(sample)))
    });
    let all = async {
        while let Some(sample) = samples.recv().await {
            watcher.take(&sample);
            if watcher.is_pipe_closed() {
                return Ok(());
            }
        }
        let damaged = reader.await??;
        let servers = &watcher.watch.servers;
        anyhow::ensure!(servers.any_has_answered(), "{}", servers.failure());
        watcher.end_replay();
        past::mention_damage(damaged);
        Ok(())
    };
    tokio::select! {
        outcome = all => outcome,
        () = console.quit() => Ok(()),
    }
}
