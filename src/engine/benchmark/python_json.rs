//! Python writes three numbers that JSON does not have.

const SPELLINGS: [(&str, &str); 3] = [("-Infinity", "\"-inf\""), ("Infinity", "\"inf\""), ("NaN", "null")];

/// Respells those numbers wherever they stand outside a string.
pub fn to_standard(text: &str) -> String {
    let (mut standard, mut rest) = (String::with_capacity(text.len()), text);
    let mut is_in_string = false;
    while let Some(first) = rest.chars().next() {
        let spelling = SPELLINGS.iter().find(|(python, _)| !is_in_string && rest.starts_with(python));
        let escaped = rest.chars().nth(1).filter(|_| first == '\\').map_or(0, char::len_utf8);
        let (piece, after) = rest.split_at(spelling.map_or(first.len_utf8() + escaped, |it| it.0.len()));
        standard.push_str(spelling.map_or(piece, |it| it.1));
        is_in_string ^= first == '"';
        rest = after;
    }
    standard
}

#[cfg(test)]
mod tests {
    #[test]
    fn strings_are_left_alone() {
        let python = r#"{"a": Infinity, "NaN \" é NaN\\": [NaN, -Infinity]}"#;
        assert_eq!(super::to_standard(python), r#"{"a": "inf", "NaN \" é NaN\\": [null, "-inf"]}"#);
    }
}
