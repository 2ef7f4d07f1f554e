//! Measure, restart, measure again: the loop as an operator sees it in a terminal.

use crate::support::recording::Recording;
use crate::support::sandbox::{Sandbox, diagnose};
use crate::support::terminal::Terminal;
use crate::support::vllm::{self, CAPPED, Live, MENDED, Vllm};
use crate::support::{assert_says, says};

const PROMPT: &str = "then press Enter";
const CTRL_D: &str = "\x04";

fn start(server: Vllm, sandbox: &Sandbox, flags: &str) -> (Terminal, Live) {
    let (server, live) = server.serve();
    let command = sandbox.command(&format!("diagnose --url {} --duration 5s {flags}", server.address()));
    (Terminal::spawn(command), live)
}

/// The closing table, with the wrapped lines of each round joined.
#[track_caller]
fn rounds(screen: &str) -> Vec<String> {
    let (_, table) = screen.rsplit_once("Round ").unwrap_or_else(|| panic!("no table in:\n{screen}"));
    let mut rounds = Vec::<String>::new();
    for line in table.lines().skip(1) {
        if line.trim_start().starts_with(&format!("{}  ", rounds.len() + 1)) {
            rounds.push(String::new());
        }
        rounds.last_mut().into_iter().for_each(|round| round.push_str(line));
    }
    rounds
}

#[track_caller]
fn assert_leaves_with_the_table(leave: impl Fn(&mut Terminal)) {
    let sandbox = Sandbox::new();
    let (mut terminal, _) = start(CAPPED, &sandbox, "");
    terminal.wait_for(PROMPT);
    leave(&mut terminal);
    let [round] = rounds(&terminal.finish()).try_into().unwrap();
    assert_says(round, "concurrency-limit");
}

#[test]
fn a_restart_is_noticed_its_load_awaited_and_its_gain_measured() {
    let sandbox = Sandbox::new();
    let (mut terminal, server) = start(CAPPED, &sandbox, "");
    let fault = terminal.wait_for(PROMPT);
    for phrase in ["--record", "16 running · 80 waiting", "Concurrency limit", "--max-num-seqs 16 →"] {
        assert_says(&fault, phrase);
    }

    server.stop();
    terminal.wait_for("Waiting for vLLM to come back");
    server.restart(Vllm { clients: 0.0, ..MENDED });
    terminal.wait_for("Start the same load");
    server.set_clients(MENDED.clients);
    terminal.wait_for("warm-up");

    let ending = terminal.finish();
    assert_says(&ending, "Nothing is left to fix");
    let [first, second] = rounds(&ending).try_into().unwrap();
    assert_says(first, "concurrency-limit");
    assert_says(&second, "--max-num-seqs 16 →");
    assert_says(&second, "better");
}

#[test]
fn enter_measures_again_and_each_round_is_recorded() {
    let sandbox = Sandbox::new();
    let (mut terminal, _) = start(CAPPED, &sandbox, "--record run.jsonl.zst");
    assert_says(terminal.wait_for(PROMPT), "Saved as run.jsonl.zst");
    terminal.press("\r");
    assert_says(terminal.wait_for(PROMPT), "Saved as run.2.jsonl.zst");
    terminal.press("q");

    assert_eq!(rounds(&terminal.finish()).len(), 2);
    for file in ["run.jsonl.zst", "run.2.jsonl.zst"] {
        assert_eq!(diagnose(&Recording::open(&sandbox.path(file)))["cause"]["id"], "concurrency-limit");
    }
}

#[test]
fn a_round_that_cannot_be_recorded_is_not_blamed_on_the_server() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    let (mut terminal, _) = start(CAPPED, &sandbox, "--record kept/run.jsonl.zst");
    terminal.wait_for(PROMPT);
    std::fs::remove_dir_all(sandbox.path("kept")).unwrap();
    terminal.press("\r");
    assert!(!says(&terminal.wait_for("cannot write kept/"), "went away"));
}

#[test]
fn a_regression_says_how_to_go_back_and_its_flag_is_not_advised_again() {
    let sandbox = Sandbox::new();
    let (mut terminal, server) = start(CAPPED, &sandbox, "");
    terminal.wait_for(PROMPT);
    server.restart(Vllm { seats: 48.0, step_seconds: 0.15, ..MENDED });
    terminal.wait_for("warm-up");
    terminal.press("\r");
    let regression = terminal.wait_for(PROMPT);
    assert_says(&regression, "Worse");
    assert_says(&regression, "To go back --max-num-seqs 48 → 16");

    server.restart(Vllm { started_at: 3000.0, ..CAPPED });
    let back = terminal.finish();
    assert_says(&back, "No flag is left to try");
    assert!(
        !says(&regression, "Fix --max-num-seqs") && !says(&back, "Fix --max-num-seqs"),
        "{regression}{back}"
    );
    assert_eq!(rounds(&back).len(), 3);
}

#[test]
fn a_baseline_resumes_the_loop_and_keeps_its_file() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    let (terminal, _) = start(MENDED, &sandbox, "--baseline run.jsonl --record next.jsonl");
    let [first, second] = rounds(&terminal.finish()).try_into().unwrap();
    assert_says(first, "concurrency-limit");
    assert_says(second, "better");
    assert_eq!(sandbox.read("run.jsonl"), CAPPED.recording().text());
}

#[test]
fn a_loop_that_is_picked_up_again_goes_on_after_its_last_round() {
    let sandbox = Sandbox::with(&CAPPED.recording());
    sandbox.write("run.2.jsonl", CAPPED.recording().text());
    let (terminal, _) = start(MENDED, &sandbox, "--baseline ./run.2.jsonl --record run.jsonl");
    assert_says(terminal.finish(), "Saved as run.3.jsonl");
    for name in ["run.jsonl", "run.2.jsonl"] {
        assert_eq!(sandbox.read(name), CAPPED.recording().text());
    }
}

#[test]
fn a_log_is_read_again_after_the_restart() {
    let sandbox = Sandbox::new();
    sandbox.write("vllm.log", vllm::log(16));
    let (mut terminal, server) = start(CAPPED, &sandbox, "--server-log vllm.log");
    terminal.wait_for(PROMPT);
    sandbox.write("vllm.log", vllm::log(16) + &vllm::log(256));
    server.restart(MENDED);
    assert_says(&rounds(&terminal.finish())[1], "--max-num-seqs 16 → 256");
}

#[test]
fn a_restart_in_mid_measurement_begins_the_round_again() {
    let sandbox = Sandbox::new();
    sandbox.write("run.jsonl", "an earlier loop");
    let (mut terminal, server) = start(CAPPED, &sandbox, "--record run.jsonl");
    terminal.wait_for("16 running");
    server.restart(MENDED);
    terminal.wait_for("This round begins again");
    let [round] = rounds(&terminal.finish()).try_into().unwrap();
    assert!(!round.contains("concurrency-limit"), "{round}");
    assert_eq!(sandbox.read("run.jsonl.old"), "an earlier loop");
    assert_says(sandbox.read("run.jsonl.unjudged"), "profile-recording");
}

#[test]
fn an_idle_server_is_measured_again_when_load_comes() {
    let sandbox = Sandbox::new();
    let (mut terminal, server) = start(Vllm { clients: 0.0, ..MENDED }, &sandbox, "");
    terminal.wait_for("vllm bench serve");
    server.set_clients(MENDED.clients);
    assert_eq!(rounds(&terminal.finish()).len(), 1);
}

#[test]
fn once_does_not_prompt() {
    let sandbox = Sandbox::new();
    let screen = start(CAPPED, &sandbox, "--once").0.finish();
    assert!(says(&screen, "Concurrency limit") && !says(&screen, PROMPT), "{screen}");
}

#[test]
fn q_leaves_with_the_table() {
    assert_leaves_with_the_table(|terminal| terminal.press("q"));
}

#[test]
fn ctrl_c_leaves_with_the_table() {
    assert_leaves_with_the_table(Terminal::interrupt);
}

#[test]
fn ctrl_d_leaves_with_the_table() {
    assert_leaves_with_the_table(|terminal| terminal.press(CTRL_D));
}
