//! A watch as a process: its terminal, its signals and its pipes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::runtime::Builder;

use super::captures::diagnose_capture;
use super::{CALM, told};
use crate::support::sandbox::{Run, Sandbox, profile};
use crate::support::server::{Reply, Server};
use crate::support::story::Story;
use crate::support::terminal::Terminal;
use crate::support::vllm::{CAPPED, Live, MENDED};
use crate::support::{PATIENCE, assert_says};

const LEAVES_SECOND_SCREEN: &str = "\x1b[?1049l";

pub struct Piped {
    child: Child,
    lines: Receiver<String>,
    notes: Receiver<String>,
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || BufReader::new(pipe).lines().try_for_each(|line| sender.send(line.unwrap())));
    lines
}

impl Piped {
    pub fn spawn(sandbox: &Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(&format!("watch --format json --capture-dir saved {flags}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self {
            lines: lines_of(child.stdout.take().unwrap()),
            notes: lines_of(child.stderr.take().unwrap()),
            child,
        }
    }

    /// The rest of the next line on standard error that has this `start`.
    #[track_caller]
    pub fn note(&self, start: &str) -> String {
        loop {
            if let Some(rest) = self.notes.recv_timeout(PATIENCE).unwrap().strip_prefix(start) {
                return rest.to_owned();
            }
        }
    }

    #[track_caller]
    pub fn next(&self) -> Value {
        serde_json::from_str(&self.lines.recv_timeout(PATIENCE).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: &str) -> Value {
        let change = self.next();
        assert_eq!(change["status"], status, "{change:#}");
        change
    }

    /// Its exit code. Its input stays open, so that only the signal can have ended it.
    pub fn signal(mut self, signal: Signal) -> Option<i32> {
        let _input = self.child.stdin.take();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.child.wait().unwrap().code()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn an_outage_and_a_restart_are_ridden_out_and_the_server_is_read_anew() {
    let (sandbox, (server, live)) = (Sandbox::new(), CAPPED.serve());
    let began = std::time::Instant::now();
    let watch = Piped::spawn(&sandbox, &format!("--url {} --duration 5s", server.address()));
    watch.expect("bottleneck");
    live.stop();
    watch.expect("down");
    live.restart(MENDED);
    watch.expect("restarted");
    watch.expect("healthy");
    assert_eq!(watch.signal(Signal::TERM), Some(0));

    let asked = |path| server.requests().iter().filter(|request| request.path == path).count() as u64;
    assert_eq!(asked("/version"), 2);
    assert!(asked("/metrics") <= began.elapsed().as_secs() + 1);
}

#[test]
fn sigterm_leaves_a_whole_capture_and_sigkill_one_that_opens() {
    let stopped_by = |signal| {
        let sandbox = Sandbox::new();
        let mut watch = Piped::spawn(&sandbox, "--from /dev/stdin");
        Story::new(watch.child.stdin.as_mut().unwrap()).unwrap().pass(40, &[Some(CAPPED)]).unwrap();
        let alarm = watch.expect("bottleneck");
        (watch.signal(signal), sandbox, alarm)
    };
    let (code, sandbox, alarm) = stopped_by(Signal::TERM);
    assert_eq!(code, Some(0));
    assert_eq!(diagnose_capture(&sandbox, &alarm)["status"], "bottleneck");

    let (_, sandbox, alarm) = stopped_by(Signal::KILL);
    assert_says(
        sandbox.run(&format!("diagnose --from {}", alarm["capture"])).success().stdout,
        "Concurrency limit",
    );
}

#[test]
fn a_closed_pipe_ends_it_without_a_word() {
    let sandbox = told(&[(40, [Some(CALM)])]);
    let (server, _) = CALM.serve();
    for source in ["--from run.jsonl".to_owned(), format!("--url {} --duration 5s", server.address())] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(&format!("watch {source}")).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(0));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("pipe"));
    }
}

#[test]
fn a_reader_that_leaves_ends_it_with_no_further_change() {
    let (sandbox, (server, _)) = (Sandbox::new(), CALM.serve());
    let mut command = sandbox.capped_command(&format!("watch --url {} --duration 5s", server.address()));
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(watch.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}

#[test]
fn lines_that_are_lost_to_a_full_disk_are_no_success() {
    let sandbox = told(&[(40, [Some(CALM)])]);
    let run = Run::of(sandbox.command("watch --from run.jsonl").stdout(File::create("/dev/full").unwrap()));
    assert_says(run.exits(3).stderr, "Lines are being lost: No space left");
}

#[test]
fn a_first_contact_that_waiting_would_not_mend_ends_it() {
    let answering = |reply: fn() -> Reply| Server::start(move |_| reply()).address();
    let (locked, other) =
        (answering(|| Reply::Status(401)), answering(|| Reply::Body("go_threads 4\n".into())));
    profile(&format!("watch --url {locked}")).could_not_measure("--api-key");
    profile(&format!("watch --url {other}")).could_not_measure("cannot read the server");
    profile(&format!("watch --prometheus {locked}")).could_not_measure("--header");
    profile(&format!("watch --prometheus {other}")).could_not_measure("Check --prometheus");

    let plain = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = plain.local_addr().unwrap();
    thread::spawn(move || {
        let refuse = |mut stream: TcpStream| stream.write_all(b"HTTP/1.1 400 \r\n\r\n").map(|()| stream);
        plain.incoming().flatten().map(refuse).collect::<Vec<_>>()
    });
    Sandbox::new()
        .run_capped(&format!("watch --url https://{address}"))
        .could_not_measure("does not speak TLS");
}

#[test]
fn a_server_that_is_not_up_yet_is_waited_for() {
    // A port that is bound and not listened on refuses connections, and no other test can take it.
    let (runtime, socket) =
        (Builder::new_current_thread().enable_io().build().unwrap(), TcpSocket::new_v4().unwrap());
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let gateway = Server::start(|_| Reply::Status(503));
    let (sandbox, address) = (Sandbox::new(), socket.local_addr().unwrap());
    let behind_gateway = Piped::spawn(&sandbox, &format!("--url {}", gateway.address()));
    assert_says(behind_gateway.note("Waiting for"), "503");
    assert_eq!(behind_gateway.signal(Signal::INT), Some(0));

    let watch = Piped::spawn(&sandbox, &format!("--url {address} --duration 5s"));
    assert_says(watch.note("Waiting for"), "nothing listens there");
    watch.expect("down");
    let listener = runtime.block_on(async { socket.listen(8)?.into_std() }).unwrap();
    listener.set_nonblocking(false).unwrap();
    let live = Live::new(CAPPED);
    Server::on(listener, move |request| live.answer(request));
    watch.expect("up");
    assert_eq!(watch.expect("bottleneck")["server"]["version"], "0.35.0");
}

#[test]
fn the_view_fits_the_terminal_with_its_verdict_first_and_leaves_the_changes_behind() {
    let (sandbox, (server, _)) = (Sandbox::new(), CAPPED.serve());
    let flags = format!("--url {} --duration 5s --gpu h100 --capture-dir saved", server.address());
    let mut terminal = Terminal::spawn(sandbox.command(&format!("watch {flags}")));
    let frames = terminal.wait_for("No verdict yet")
        + &terminal.wait_for("Concurrency limit")
        + &terminal.wait_for("q quits");
    let frame = frames.split_inclusive("q quits").find(|frame| frame.contains("Concurrency limit")).unwrap();
    let below = frame.strip_prefix("\n✗ Concurrency limit").expect(frame);
    let phrases =
        ["Throughput", "--max-num-seqs 16 →", "bottleneck concurrency-limit", "saved/profile-watch-"];
    assert!(phrases.map(|phrase| below.find(phrase).expect(below)).is_sorted(), "{below}");
    assert_eq!(below.lines().count(), 24, "{below}");
    assert!(below.lines().all(|line| line.chars().count() <= 80), "{below}");

    terminal.press("q");
    let rest = terminal.finish_raw();
    assert_says(rest.split_once(LEAVES_SECOND_SCREEN).unwrap().1, "saved/profile-watch-");
}

#[test]
fn ctrl_c_gives_the_terminal_back() {
    let (sandbox, (server, _)) = (Sandbox::new(), CALM.serve());
    let mut terminal = Terminal::spawn(sandbox.command(&format!("watch --url {}", server.address())));
    terminal.wait_for("q quits");
    terminal.interrupt();
    assert!(terminal.finish_raw().contains(LEAVES_SECOND_SCREEN));
}
