use std::io::Write;
use std::process::Command;

use serde_json::json;

use serde_json::Value;

use super::*;
use crate::engine::flags::config_file::{ConfigFile, named_in};
use crate::engine::vllm::setup::resolve;
use crate::engine::vllm::statements::Statements;
use crate::serving::Setup;
use crate::testing::{Tree, edit};
use crate::units::{Known, Origin};

const FILE: &str = "\
# Production
model: Org/M
api-key: file-secret
max_num_seqs: 8
max-model-len: 8K
enforce-eager: yes
enable-prefix-caching: false
served-model-name: [chat, chat-v2]
speculative-config:
  method: ngram
  num_speculative_tokens: 3
";

/// Builds a setup with the file serialized and parsed again, as in the replay of a recording.
fn setup(command: &str, yaml: &str, version: &str) -> Setup {
    let body = serde_json::to_string(&ConfigFile::<Flag>::parse(yaml).unwrap()).unwrap();
    let said = Statements {
        version: Some(version.to_owned()),
        command: shlex::split(command),
        config_file: serde_json::from_str(&body).ok(),
        ..Statements::default()
    };
    resolve(said, 1)
}

fn restarted(command: &str, version: &str, flag: Flag, to: Option<&str>) -> String {
    let change = edit(flag.name(), to);
    setup(command, FILE, version).restart_command(&[change]).unwrap().to_string()
}

#[test]
fn the_command_line_wins_wherever_it_stands_and_each_setting_knows_its_origin() {
    let setup = setup("vllm serve --max-num-seqs 16 --config /a.yaml", FILE, "0.35.0");
    assert_eq!(setup.seats, Some(Known { value: 16.0, origin: Origin::CommandLine }));
    assert_eq!(
        setup.max_context.map(|length| (length.value.0, length.origin)),
        Some((8192.0, Origin::ConfigFile))
    );
    assert_eq!(setup.tensor_parallel, Some(Known { value: 1, origin: Origin::Default }));
    assert_eq!((setup.model.as_deref(), !setup.has_cuda_graphs), (Some("Org/M"), true));
    assert_eq!(setup.unread_flags, None);
}

#[test]
fn false_is_dropped_wherever_vllm_drops_it() {
    let caching = |command, version| setup(command, FILE, version).prefix_caching.map(|on| on.value);
    let module = "python -m vllm.entrypoints.openai.api_server --config /a.yaml";
    assert_eq!(caching(module, "0.28.0"), Some(false));
    assert_eq!(caching(module, "0.22.1"), None);
    assert_eq!(caching("vllm serve --config /a.yaml", "0.35.0"), None);
}

#[test]
fn a_restart_overrides_the_file_where_a_flag_can() {
    let command = "vllm serve --config /a.yaml";
    assert_eq!(
        restarted(command, "0.35.0", Flag::MaxNumSeqs, Some("64")),
        format!("{command} --max-num-seqs 64")
    );
    assert_eq!(
        restarted(command, "0.35.0", Flag::EnforceEager, None),
        format!("{command} --no-enforce-eager")
    );
    assert_eq!(restarted(&format!("{command} -q awq"), "0.35.0", Flag::Quantization, None), command);
}

#[test]
fn a_restart_spells_the_file_out_where_no_flag_takes_its_line_back() {
    let expected = r#"vllm serve Org/M --max-num-seqs 16 --api-key "${VLLM_API_KEY:?}" --max-model-len 8K --enforce-eager --served-model-name chat chat-v2"#;
    // Removing only the command line's flag would let the file's value take effect.
    for given in ["", r#"-sc '{"method": "eagle"}'"#] {
        let command = format!("vllm serve --config /a.yaml --max-num-seqs 16 {given}");
        assert_eq!(restarted(&command, "0.35.0", Flag::SpeculativeConfig, None), expected);
    }
    let old = restarted("vllm serve Other --config /a.yaml", "0.8.5", Flag::EnforceEager, None);
    assert!(
        old.starts_with("vllm serve Other --api-key") && !old.contains("eager") && !old.contains("Org/M"),
        "{old}"
    );
}

#[test]
fn an_unread_file_can_be_overridden_but_nothing_is_sure_to_be_removed() {
    let command = "vllm serve M --config /a.yaml --enforce-eager";
    let setup = resolve(Statements { command: shlex::split(command), ..Statements::default() }, 1);
    let restart = |flag: Flag, to: Option<&str>| {
        setup.restart_command(&[edit(flag.name(), to)]).map(|command| command.to_string())
    };
    assert_eq!(restart(Flag::MaxNumSeqs, Some("64")), Some(format!("{command} --max-num-seqs 64")));
    assert_eq!((restart(Flag::EnforceEager, None), setup.tensor_parallel), (None, None));
}

#[test]
fn the_way_back_does_not_name_a_file_that_was_edited_since() {
    let before = setup("vllm serve M --config /a.yaml", "max-num-seqs: 8", "0.35.0");
    let edited = setup("vllm serve M --config /a.yaml", "max-num-seqs: 9", "0.35.0");
    let overridden = setup("vllm serve M --config /a.yaml --max-num-seqs 9", "max-num-seqs: 8", "0.35.0");
    assert_eq!(
        before.launch.rollback_command(&before, &edited).unwrap().to_string(),
        "vllm serve M --max-num-seqs 8"
    );
    assert_eq!(
        before.launch.rollback_command(&before, &overridden).unwrap().to_string(),
        "vllm serve M --config /a.yaml"
    );
}

#[test]
fn no_secret_is_kept_and_no_error_quotes_one() {
    let yaml = "api_key: [one-secret, 987654]\nhf-token: two-secret\nkv-transfer-config:\n  extra: {password: 987654, \
                url: 'redis://me:three-secret@cache'}\nmax-num-seqs: 8\n";
    let kept = serde_json::to_string(&ConfigFile::<Flag>::parse(yaml).unwrap()).unwrap();
    assert!(!kept.contains("-secret") && !kept.contains("987654") && kept.contains(r#"["8"]"#), "{kept}");
    let error = ConfigFile::<Flag>::parse("port: 1\napi-key: \"one-secret\nx: [").unwrap_err();
    assert!(error.contains("at line") && !error.contains("-secret"), "{error}");
}

#[test]
fn the_ways_in_which_people_write_yaml_agree() {
    let seats = |yaml| setup("vllm serve M --config /a.yaml", yaml, "0.35.0").seats.map(|seats| seats.value);
    for yaml in [
        "\u{feff}---\r\nmax-num-seqs: 1000  # tuned\r\n",
        "'max_num_seqs': \"1000\"",
        "{max-num-seqs: 1_000}",
        "max-num-seqs: 8\nmax-num-seqs: 1000",
        "max-num-batched-tokens: &size 1000\nmax-num-seqs: *size",
        "<<: {max-num-seqs: 1000}\nhf-overrides: {id2label: {0: a}}",
    ] {
        assert_eq!(seats(yaml), Some(1000.0), "{yaml}");
    }
}

fn words_of(yaml: &str) -> Value {
    serde_json::to_value(ConfigFile::<Flag>::parse(yaml).unwrap_or_else(|error| panic!("{yaml}: {error}")))
        .unwrap()
}

#[test]
fn a_scalar_is_what_pyyaml_takes_it_for() {
    for (written, word) in [
        ("1234e56", "1234e56"),
        ("010", "8"),
        ("'010'", "010"),
        ("!!str 010", "010"),
        ("0o10", "0o10"),
        ("089", "089"),
        ("0x1F", "31"),
        ("1:30", "90"),
        ("y", "y"),
        ("tRue", "tRue"),
        ("3.10", "3.1"),
        ("1.0e-5", "1e-05"),
        ("-.5", "-.5"),
        ("", "None"),
        ("[on]", "True"),
        ("1234567890123456789012345678901234567890", "1234567890123456789012345678901234567890"),
        ("2026-1-2T3:04:05.60Z", "2026-01-02 03:04:05.600000+00:00"),
        ("{0: n, b: [no, 1e3, .inf]}", r#"{"0":"n","b":[false,"1e3",Infinity]}"#),
    ] {
        assert_eq!(words_of(&format!("x: {written}"))["x"], json!([word]), "{written}");
    }
}

#[test]
fn real_pyyaml_agrees_on_generated_files() {
    /// A copy of vLLM's `load_config_file`, except for the spaces in its JSON. It gives `None` for a refused file.
    const LOAD: &str = r#"
import json, sys, yaml
def words(value: object) -> object:
    if isinstance(value, bool): return value
    if isinstance(value, list): return [str(item) for item in value]
    return [json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)]
def load(text: str) -> object:
    try: return {key: words(value) for key, value in yaml.safe_load(text).items()}
    except Exception: return None
json.dump([load(text) for text in json.load(open(sys.argv[1]))], sys.stdout)"#;
    const PIECES: &str = "0 0 1 1 7 8 59 60 000 12345678 . . _ : - + e E e+1 e-0 x b o f y N on Off TRUE null ~ inf \
        NaN 2026-01-02 T03:04:05 Z";
    let (pieces, mut random) = (PIECES.split(' ').collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    let mut scalar =
        || -> String { (0..random.usize(1..6)).filter_map(|_| random.choice(&pieces).copied()).collect() };
    let shapes = [
        "x: @",
        "x:\n- @\n- '@'",
        "x:\n  a: @\n  @: b",
        "w: &w\n  a: @\n  b: 1\nx:\n  b: 2\n  <<: [*w, {a: 3, c: 4}]\nv: |\n  @\nv2:\n- a: @",
    ];
    let files: Vec<_> = shapes.iter().cycle().take(3000).map(|shape| shape.replace('@', &scalar())).collect();

    let folder = Tree::new();
    folder.write("files.json", &json!(files).to_string());
    let python = Command::new("python3").args(["-c", LOAD]).arg(folder.path().join("files.json")).output();
    let Some(output) = python.ok().filter(|output| output.status.success()) else {
        return writeln!(std::io::stderr(), "skipped: python3 with PyYAML is absent").unwrap();
    };
    let loaded: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let started: Vec<_> = files.iter().zip(loaded).filter(|(_, words)| !words.is_null()).collect();
    assert!(started.len() > files.len() / 2);
    for (file, expected) in started {
        assert_eq!(words_of(file), expected, "{file}");
    }
}

#[test]
fn a_key_in_the_file_never_shares_a_variable_with_another_in_the_command() {
    let token = |letter: &str| format!("hf_{}", letter.repeat(34));
    let command = format!("vllm serve M --config /a.yaml --x {}", token("a"));
    let before = setup(&command, &format!("y: {}\nz: {}", token("b"), token("c")), "0.35.0");
    let spelled_out = before.launch.rollback_command(&before, &resolve(Statements::default(), 1)).unwrap();
    assert_eq!(spelled_out.secrets, ["HF_TOKEN", "HF_TOKEN_2", "HF_TOKEN_3"]);
}

#[test]
fn vllm_reads_no_file_that_is_joined_to_its_flag() {
    let words = |command| shlex::split(command).unwrap();
    assert_eq!(named_in::<Flag>(&words("vllm serve M --config a.yaml")), Some(Ok("a.yaml")));
    assert!(named_in::<Flag>(&words("vllm serve M --config=a.yaml")).unwrap().is_err());
    assert_eq!(named_in::<Flag>(&words("vllm serve M --config-format hf")), None);
}
