//! A YAML value, and how Python prints it.

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    Bool(bool),
    /// A number, in the form that Python prints.
    Number(String),
    Text(String),
    /// The key `<<`.
    Merge,
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// Python's `str`.
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            _ => self.repr(),
        }
    }

    /// Python's `json.dumps`, without its spaces.
    pub fn json(&self) -> String {
        let quoted = |text: String| serde_json::Value::from(text).to_string();
        match self {
            Self::Null => "null".to_owned(),
            Self::Bool(on) => on.to_string(),
            Self::Number(number) => number.replace("inf", "Infinity").replace("nan", "NaN"),
            Self::Text(_) | Self::Merge => quoted(self.text()),
            Self::List(items) => format!("[{}]", joined(items.iter().map(Self::json), ",")),
            Self::Map(entries) => {
                let key = |key: &Self| if let Self::Text(_) = key { key.json() } else { quoted(key.json()) };
                let entries = entries.iter().map(|(name, value)| format!("{}:{}", key(name), value.json()));
                format!("{{{}}}", joined(entries, ","))
            }
        }
    }

    /// Python's `repr`.
    pub fn repr(&self) -> String {
        match self {
            Self::Null => "None".to_owned(),
            Self::Bool(on) => if *on { "True" } else { "False" }.to_owned(),
            Self::Number(number) => number.clone(),
            Self::Text(text) => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
            Self::Merge => "<<".to_owned(),
            Self::List(items) => format!("[{}]", joined(items.iter().map(Self::repr), ", ")),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{}: {}", key.repr(), value.repr()));
                format!("{{{}}}", joined(entries, ", "))
            }
        }
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
