use super::*;
use crate::engine::flags::command::restart_command;
use crate::serving::Process;
use crate::testing::edit;

fn words(command: &str) -> Vec<String> {
    shlex::split(command).unwrap()
}

fn changed(command: &str, flag: Flag, to: Option<&str>) -> Option<String> {
    restart_command::<Flag>(&words(command), None, &[edit(flag.name(), to)])
        .map(|command| command.to_string())
}

fn with_environment(name: &str, value: &str) -> Process {
    Process { environment: vec![(name.to_owned(), value.to_owned())], ..Process::default() }
}

#[test]
fn a_flag_is_replaced_where_it_stood_or_appended() {
    for (before, flag, to, after) in [
        ("M --port 1", Flag::MaxNumSeqs, Some("64"), "M --port 1 --max-num-seqs 64"),
        (
            "M --max_num_seqs=8 -tp 2 --max-num-se 9",
            Flag::MaxNumSeqs,
            Some("64"),
            "M --max-num-seqs 64 -tp 2",
        ),
        (
            "M --no-enable-prefix-caching -O3",
            Flag::EnablePrefixCaching,
            Some(""),
            "M --enable-prefix-caching -O3",
        ),
        ("M --enforce-eager", Flag::EnforceEager, Some("off"), "M --no-enforce-eager"),
        ("--enforce-eager M", Flag::EnforceEager, None, "M"),
        ("--lora-modules a=/b --enforce-eager M", Flag::EnforceEager, None, "M --lora-modules a=/b"),
        ("M -sc.method ngram --spec-tokens 3 -q fp8", Flag::SpeculativeConfig, None, "M -q fp8"),
        ("M", Flag::SpeculativeConfig, Some(r#"{"a":1}"#), r#"M --speculative-config '{"a":1}'"#),
    ] {
        assert_eq!(changed(&format!("vllm serve {before}"), flag, to), Some(format!("vllm serve {after}")));
    }
}

#[test]
fn secrets_become_variables_that_are_listed() {
    let process = with_environment("HF_TOKEN", "one");
    let words = words(r#"vllm serve M --api-key two --x '{"password": "three"}' --y "it's \"\$HOME\"""#);
    let command = restart_command::<Flag>(&words, Some(&process), &[]).unwrap();
    assert_eq!(
        command.to_string(),
        r#"HF_TOKEN="${HF_TOKEN:?}" vllm serve M --api-key "${VLLM_API_KEY:?}" --x '{"password": "'"${X_PASSWORD:?}"'"}' --y 'it'\''s "$HOME"'"#
    );
    assert_eq!(command.secrets, ["HF_TOKEN", "VLLM_API_KEY", "X_PASSWORD"]);
}

#[cfg(unix)]
#[test]
fn a_shell_reads_back_the_same_words() {
    let odd =
        ["$(echo a)", "`echo a`", "a'b\"c\\", "a; b", "*", "~", "!!", "{a,b}", "#", "", "é", "<secret:$(a)>"];
    let words: Vec<_> = ["vllm", "serve", "M", "--x"].into_iter().chain(odd).map(str::to_owned).collect();
    let command = restart_command::<Flag>(&words, None, &[]).unwrap();
    let output =
        std::process::Command::new("sh").args(["-c", &format!(r"printf '%s\n' {command}")]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(), words);
}

#[test]
fn what_cannot_be_pasted_safely_gives_no_command() {
    for word in ["a\nb", "a\rb", "\x1b[2J", "a\u{202e}b", "\u{fffd}"] {
        let mut words = words("vllm serve M");
        let command = restart_command::<Flag>(&words, Some(&with_environment("HF_HOME", word)), &[]);
        assert_eq!(command.unwrap().to_string(), r#"HF_HOME="${HF_HOME:?}" vllm serve M"#);
        words.push(word.to_owned());
        assert_eq!(restart_command::<Flag>(&words, None, &[]), None, "{word:?}");
    }
    for command in ["echo vllm serve", "A=/vllm serve M", "-S/vllm serve M"] {
        assert_eq!(restart_command::<Flag>(&words(command), None, &[]), None, "{command}");
    }
    let process = with_environment("VLLM_X;echo", "1");
    assert_eq!(
        restart_command::<Flag>(&words("vllm serve M"), Some(&process), &[]).unwrap().to_string(),
        "vllm serve M"
    );
}

#[test]
fn json_over_several_lines_is_joined() {
    let words = words("vllm serve M -sc '{\n\t\"a\": \"b  c\",\n  \"d\": 1\n}'");
    assert_eq!(
        restart_command::<Flag>(&words, None, &[]).unwrap().to_string(),
        r#"vllm serve M -sc '{"a": "b  c","d": 1}'"#
    );
}

#[test]
fn the_folder_the_cpus_and_the_lack_of_a_variable_are_kept() {
    let process = Process {
        directory: Some("/srv/my app".to_owned()),
        cpus: Some("0-3,8".to_owned()),
        environment_unset: ["CUDA_VISIBLE_DEVICES", "VLLM_API_KEY", "A;b"].map(String::from).into(),
        ..with_environment("HF_HOME", "hf")
    };
    assert_eq!(
        restart_command::<Flag>(&words("vllm serve M --api-key one"), Some(&process), &[])
            .unwrap()
            .to_string(),
        r#"cd '/srv/my app' && HF_HOME=hf env -u CUDA_VISIBLE_DEVICES taskset -c 0-3,8 vllm serve M --api-key "${VLLM_API_KEY:?}""#
    );
}

#[test]
fn a_flag_shares_a_variable_with_the_environment_only_if_both_hold_the_same_key() {
    let mut process = with_environment("VLLM_API_KEY", "<secret:VLLM_API_KEY>");
    process.environment.push(("VLLM_API_KEY_2".to_owned(), "in clear, as it was once recorded".to_owned()));
    let needed = |process: &Process| {
        let words = words("vllm serve M --api-key <secret:VLLM_API_KEY> <secret:VLLM_API_KEY_2>");
        restart_command::<Flag>(&words, Some(process), &[]).unwrap().secrets.len()
    };
    assert_eq!(needed(&process), 4);
    process.environment_in_command = vec!["VLLM_API_KEY".to_owned()];
    assert_eq!(needed(&process), 3);
}
