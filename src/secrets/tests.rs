use super::*;

#[test]
fn a_reply_stays_well_formed() {
    assert_eq!(
        redact_reply(r#"{"key": 7, "token": "one", "a": "\"https://b?sig=two\""}"#),
        r#"{"key": 7, "token": "<secret:VLLM_TOKEN>", "a": "\"https://b?sig=<secret:VLLM_SIG>\""}"#
    );
    assert_eq!(redact_reply("# key='one\na 1\n").lines().last(), Some("a 1"));
}

#[test]
fn a_password_is_withheld_whatever_it_holds() {
    let pieces: Vec<_> = r"a é 12 : / @ ? & = # % { } [ ] < , ; \ token".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise =
        || -> String { (0..random.usize(0..4)).filter_map(|_| random.choice(&pieces).copied()).collect() };
    for scheme in ["", "https://", "redis://"].iter().cycle().take(10_000) {
        let address = format!("{scheme}me:{}hunter2{}@host", noise(), noise());
        let redacted = redact_line(&address);
        // Two addresses in a row cannot be told from a password that holds `://`.
        let is_ambiguous = address[scheme.len()..].contains("://");
        assert!(is_ambiguous || !redacted.contains("hunter2"), "{address} became {redacted}");
    }
}

#[test]
fn a_reply_with_a_text_that_ends_like_an_assignment_stays_json() {
    let reply = r#"{"note": "set token=", "id": "org/model", "api_key": "aHVudGVyMg=="}"#;
    let redacted: serde_json::Value = serde_json::from_str(&redact_reply(reply)).unwrap();
    assert_eq!([&redacted["note"], &redacted["id"]], ["set token=", "org/model"]);
    assert!(!redacted.to_string().contains("aHVudGVyMg"), "{redacted}");
}
