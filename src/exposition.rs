//! A borrowing parser for the Prometheus and OpenMetrics text formats.
//!
//! A reader wants a few dozen of a scrape's hundreds of series, so a line yields its name first and
//! the rest is parsed only on request.
//!
//! `prometheus-parse` 0.2.5 takes no colon in a name, cuts the label value `"a,b"` to `"a"`, drops a label that
//! holds `=`, and builds owned strings for every line. The property tests hold this one against that crate.

use std::borrow::Cow;

/// A line that holds a sample, split after its name.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub name: &'a str,
    rest: &'a str,
}

/// The text between a series' braces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels<'a>(&'a str);

pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let text = text.trim_start_matches('\u{feff}');
    let mut start = 0;
    memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]).filter_map(move |end| {
        let line = text[std::mem::replace(&mut start, end + 1)..end].trim_ascii_start();
        if !line.starts_with(|first: char| first.is_ascii_alphabetic() || matches!(first, '_' | ':')) {
            return None;
        }
        let (name, rest) = line.split_at(memchr::memchr3(b'{', b' ', b'\t', line.as_bytes())?);
        Some(Line { name, rest })
    })
}

impl<'a> Line<'a> {
    /// The line's length in bytes.
    pub fn length(self) -> usize {
        self.name.len() + self.rest.len()
    }

    /// The labels and the value. `None` for a malformed line, and for `NaN` and the infinities, which
    /// stand for "no reading". Timestamps and exemplars are passed over.
    pub fn parse(self) -> Option<(Labels<'a>, f64)> {
        self.parse_with(|_, _| {}).filter(|(_, value)| value.is_finite())
    }

    /// As `parse`, but for any value. `visit` sees each label on the way, with its value still escaped.
    pub fn parse_with(self, mut visit: impl FnMut(&'a str, &'a str)) -> Option<(Labels<'a>, f64)> {
        let (labels, rest) = match self.rest.trim_ascii_start().strip_prefix('{') {
            Some(inside) => {
                let mut rest = Labels(inside);
                while let Some((name, value)) = rest.take() {
                    visit(name, value);
                }
                (Labels(&inside[..inside.len() - rest.0.len()]), after_separator(rest.0).strip_prefix('}')?)
            }
            None => (Labels::default(), self.rest),
        };
        Some((labels, rest.split_ascii_whitespace().next()?.parse().ok()?))
    }
}

impl<'a> Labels<'a> {
    pub fn get(self, wanted: &str) -> Option<Cow<'a, str>> {
        self.pairs().find(|(name, _)| *name == wanted).map(|(_, value)| unescape(value))
    }

    /// Yields each label's name and its value, still escaped.
    pub fn pairs(mut self) -> impl Iterator<Item = (&'a str, &'a str)> {
        std::iter::from_fn(move || self.take())
    }

    /// Takes the next name and its value, still escaped.
    fn take(&mut self) -> Option<(&'a str, &'a str)> {
        let text = after_separator(self.0);
        let (name, rest) = text.split_at(text.bytes().position(|byte| matches!(byte, b'=' | b'}'))?);
        let quoted = rest.strip_prefix('=')?.trim_ascii_start().strip_prefix('"')?;
        let mut end = 0;
        loop {
            match quoted.as_bytes().get(end)? {
                b'"' => break,
                b'\\' => end += 2,
                _ => end += 1,
            }
        }
        self.0 = &quoted[end + 1..];
        Some((name.trim_ascii_end(), &quoted[..end]))
    }
}

fn after_separator(text: &str) -> &str {
    let text = text.trim_ascii_start();
    text.strip_prefix(',').map_or(text, str::trim_ascii_start)
}

fn unescape(value: &str) -> Cow<'_, str> {
    if !value.contains('\\') {
        return Cow::Borrowed(value);
    }
    let mut characters = value.chars();
    std::iter::from_fn(|| match characters.next()? {
        '\\' => characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }),
        plain => Some(plain),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(text: &str) -> Option<(Labels<'_>, f64)> {
        lines(text).next()?.parse()
    }

    #[test]
    fn labels_keep_commas_braces_quotes_and_accents() {
        let (labels, value) = one(r#"vllm:x{a="p,q=}", b = "\"é\\\n",} 1.5e3 1700000000"#).unwrap();
        assert_eq!(value, 1500.0);
        assert_eq!(labels.get("a").unwrap(), "p,q=}");
        assert_eq!(labels.get("b").unwrap(), "\"é\\\n");
        assert_eq!(labels.get("c"), None);
    }

    #[test]
    fn comments_exemplars_and_windows_line_ends_are_passed_over() {
        let text = "\u{feff}# HELP a b\r\na 1\r\n\r\nb{} 2 # {trace=\"x\"} 9\r\n# EOF\r\n";
        let read: Vec<_> = lines(text).map(|line| (line.name, line.parse().unwrap().1)).collect();
        assert_eq!(read, [("a", 1.0), ("b", 2.0)]);
    }

    #[test]
    fn a_damaged_line_or_a_missing_reading_gives_nothing() {
        for text in ["a NaN", "a +Inf", "a{b=\"c\" 1", "a{b=\"c\\", "a{b=c} 1", "a{}", "a-1", "<html>"] {
            assert!(one(text).is_none(), "{text}");
        }
    }

    #[test]
    fn agrees_with_prometheus_parse_where_that_is_right() {
        let text = "# TYPE up gauge\nup{job=\"a b\",zone=\"x\"} 0.25\nup{job=\"c\",zone=\"y\"} 3e2\n";
        let theirs = prometheus_parse::Scrape::parse(text.lines().map(|line| Ok(line.to_owned()))).unwrap();
        assert_eq!(theirs.samples.len(), lines(text).count());
        for (sample, line) in theirs.samples.iter().zip(lines(text)) {
            let (labels, value) = line.parse().unwrap();
            assert_eq!(sample.value, prometheus_parse::Value::Gauge(value));
            assert_eq!(sample.labels.get("job"), labels.get("job").as_deref());
        }
    }
}
