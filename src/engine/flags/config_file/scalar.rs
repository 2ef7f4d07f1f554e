//! Types a YAML scalar as PyYAML does. PyYAML follows YAML 1.1, in which `010` is 8 and `1e3` is a string, but departs
//! from it in places: `y` is a string. No crate does both.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::node::Node;

const INT: &str = "[-+]?(?:0b[01_]+|0[0-7_]+|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+|[1-9][0-9_]*(?::[0-5]?[0-9])+)";
const FLOAT: &str = r"(?x) [-+]?[0-9][0-9_]*\.[0-9_]*(?:[eE][-+][0-9]+)? | \.[0-9][0-9_]*(?:[eE][-+][0-9]+)?
    | [-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+\.[0-9_]* | [-+]?\.(?:inf|Inf|INF) | \.(?:nan|NaN|NAN)";
/// Matches a date with a time. A date alone needs no pattern, since Python prints it as it was written.
const MOMENT: &str = r"(\d{4})-(\d\d?)-(\d\d?)(?:[Tt]|[ \t]+)(\d\d?)(:\d\d:\d\d)(?:\.(\d*))?(?:[ \t]*(?:(Z)|([-+])(\d\d?)(?::(\d\d))?))?";

static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [INT, FLOAT, MOMENT]
        .map(|pattern| Regex::new(&format!("^(?:{pattern})$")).expect("it is a valid pattern"))
});

/// A scalar with no quotes and no tag. `None` for a number that PyYAML refuses, or that is past 127 bits.
pub fn plain(text: &str) -> Option<Node> {
    let [int, float, _] = &*PATTERNS;
    let kind = match text {
        "" | "~" | "null" | "Null" | "NULL" => "null",
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => "bool",
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => "bool",
        "<<" => return Some(Node::Merge),
        _ if int.is_match(text) => "int",
        _ if float.is_match(text) => "float",
        _ => return Some(Node::Text(moment(text).unwrap_or_else(|| text.to_owned()))),
    };
    tagged(kind, text)
}

/// A scalar with a tag such as `!!str`.
pub fn tagged(kind: &str, text: &str) -> Option<Node> {
    let lower = text.replace('_', "").to_ascii_lowercase();
    let (is_negative, digits) = (lower.starts_with('-'), lower.trim_start_matches(['-', '+']));
    match kind {
        "str" => Some(Node::Text(text.to_owned())),
        "null" => Some(Node::Null),
        "bool" => Some(Node::Bool(matches!(digits, "yes" | "true" | "on"))),
        "int" => int(digits)
            .map(|int| Node::Number(if is_negative && int != "0" { format!("-{int}") } else { int })),
        "float" => {
            float(digits).map(|float| Node::Number(python_float(if is_negative { -float } else { float })))
        }
        _ => None,
    }
}

fn int(digits: &str) -> Option<String> {
    let in_radix = |digits, radix| i128::from_str_radix(digits, radix).ok();
    let number = match digits.split_at_checked(2) {
        Some(("0b", binary)) => in_radix(binary, 2),
        Some(("0x", hexadecimal)) => in_radix(hexadecimal, 16),
        _ if digits.starts_with('0') => in_radix(digits, 8),
        _ if digits.contains(':') => (digits.split(':'))
            .try_fold(0_i128, |sum, place| sum.checked_mul(60)?.checked_add(in_radix(place, 10)?)),
        // Decimal digits are kept as text: a 40-digit commit hash fits no integer type.
        _ => return Some(digits.to_owned()).filter(|_| digits.bytes().all(|digit| digit.is_ascii_digit())),
    };
    Some(number?.to_string())
}

fn float(digits: &str) -> Option<f64> {
    match digits {
        ".inf" => Some(f64::INFINITY),
        ".nan" => Some(f64::NAN),
        _ => (digits.rsplit(':').zip(0..))
            .map(|(place, power)| Some(place.parse::<f64>().ok()? * 60_f64.powi(power)))
            .sum(),
    }
}

/// Formats as Python does. Both switch to an exponent at the same sizes, but Python adds a sign and two digits.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}").to_ascii_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// Formats a YAML timestamp as Python prints a `datetime`.
fn moment(text: &str) -> Option<String> {
    let [_, _, moment] = &*PATTERNS;
    let parts = moment.captures(text)?;
    let [year, month, day, hour, rest, fraction, utc, sign, hours, minutes] =
        std::array::from_fn(|place| parts.get(place + 1).map_or("", |part| part.as_str()));
    let fraction = Some(format!(".{fraction:0<6.6}")).filter(|fraction| fraction != ".000000");
    let zone = match format!("{hours:0>2}:{minutes:0>2}") {
        _ if utc.is_empty() && sign.is_empty() => String::new(),
        offset if offset == "00:00" => format!("+{offset}"),
        offset => format!("{sign}{offset}"),
    };
    Some(format!("{year}-{month:0>2}-{day:0>2} {hour:0>2}{rest}{}{zone}", fraction.unwrap_or_default()))
}
