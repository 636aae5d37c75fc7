//! What is wrong with a config, and where.

use std::fmt;

use serde_path_to_error::Segment;

/// What to write for each key, for errors in which serde knows only the type.
const EXAMPLES: &[(&str, &str)] = &[
    ("name", "name = \"a\""),
    ("key_file", "key_file = \"a.key\""),
    ("state_dir", "state_dir = \"/var/lib/farqp\""),
    ("lan", "[lan], and under it interface = \"lan0\""),
    ("lan.interface", "interface = \"lan0\""),
    ("lan.prefixes", "prefixes = [\"10.1.0.0/24\"]"),
    ("api", "[api], and under it listen = \"127.0.0.1:8470\""),
    ("api.listen", "listen = \"127.0.0.1:8470\""),
    ("tunnel", "[[tunnel]], with two brackets, above each tunnel"),
    ("tunnel.name", "name = \"b\""),
    ("tunnel.peer_key", "peer_key = \"<what `farqp keygen` printed at the other site>\""),
    ("tunnel.remote_prefixes", "remote_prefixes = [\"10.2.0.0/24\"]"),
    ("tunnel.completion", "completion = \"exact\" or \"early\""),
    ("tunnel.fec", "fec = \"auto\" or \"off\""),
    ("tunnel.path", "[[tunnel.path]], with two brackets, above each path"),
    ("tunnel.path.local", "local = \"10.9.0.1:4792\""),
    ("tunnel.path.remote", "remote = \"10.9.0.2:4792\""),
    ("tunnel.path.rate", "rate = \"10 Gbit\""),
    ("tunnel.path.source_ports", "source_ports = 8"),
    ("tunnel.path.backup", "backup = true"),
    ("tunnel.class", "[[tunnel.class]], with two brackets, above each class"),
    ("tunnel.class.name", "name = \"storage\""),
    ("tunnel.class.dscp", "dscp = [26]"),
    ("tunnel.class.weight", "weight = 3"),
    ("tunnel.class.priority", "priority = true"),
    ("tunnel.class.reserved_rate", "reserved_rate = \"100 Mbit\""),
    ("tunnel.class.duplicate", "duplicate = true"),
    ("tunnel.rule", "[[tunnel.rule]], with two brackets, above each rule"),
    ("tunnel.rule.completion", "completion = \"exact\" or \"early\""),
    ("tunnel.rule.hosts", "hosts = [\"10.1.0.5\"]"),
    ("tunnel.rule.ports", "ports = [4420]"),
    ("tunnel.rule.dscp", "dscp = [26]"),
    ("tunnel.limits", "[tunnel.limits], and under it memory = \"1 GiB\""),
    ("tunnel.limits.memory", "memory = \"1 GiB\""),
    ("tunnel.limits.flows", "flows = 100000"),
    ("tunnel.limits.unpaired_flows", "unpaired_flows = 10000"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Key(String),
    Index(usize),
}

/// A place in the config's structure. It is shown as `tunnel[0].path[1].remote`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field(Vec<Step>);

impl Field {
    pub fn top(key: &str) -> Self {
        Self::default().key(key)
    }

    pub fn key(&self, key: &str) -> Self {
        Self([&self.0[..], &[Step::Key(key.into())]].concat())
    }

    pub fn index(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Index(index)]].concat())
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { field: self.clone(), message: message.into() }
    }

    /// As in `tunnel.path.remote`, for use beside a line number.
    pub fn dotted(&self) -> String {
        let key =
            |step: &_| if let Step::Key(key) = step { Some(key.escape_debug().to_string()) } else { None };
        self.0.iter().filter_map(key).collect::<Vec<_>>().join(".")
    }

    /// Where the value starts in `document`, or else the nearest table around it.
    pub fn offset_in(&self, document: &toml_edit::Item) -> usize {
        let (mut item, mut offset) = (document, 0);
        for step in &self.0 {
            let inner = match step {
                Step::Key(key) => item.get(key),
                Step::Index(index) => item.get(index).or(item.is_table_like().then_some(item)),
            };
            let Some(inner) = inner else { break };
            offset = inner.span().map_or(offset, |span| span.start);
            item = inner;
        }
        offset
    }

    /// For a value of the wrong type.
    pub fn misfit(&self, found: &str) -> Problem {
        self.problem(format!("{found} doesn't fit here{}", self.advice()))
    }

    fn advice(&self) -> String {
        let dotted = self.dotted();
        let example = EXAMPLES.iter().find(|(key, _)| *key == dotted);
        example.map(|(_, example)| format!("; write {example}")).unwrap_or_default()
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Key(key) if position == 0 => write!(f, "{key}"),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    pub field: Field,
    /// What is wrong, then what to write.
    pub message: String,
}

/// Rewords serde's stock messages for somebody who has never seen the source.
impl From<serde_path_to_error::Error<serde_json::Error>> for Problem {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let field = error.path().iter().fold(Field::default(), |field, segment| match segment {
            Segment::Seq { index } => field.index(*index),
            Segment::Map { key } => field.key(key),
            Segment::Enum { .. } | Segment::Unknown => field,
        });
        let message = error.into_inner().to_string();
        if let Some(key) = message.strip_prefix("missing field ") {
            let field = field.key(key.trim_matches('`'));
            field.problem(format!("this is missing{}", field.advice()))
        } else if let Some((_, known)) =
            message.rsplit_once("`, expected ").filter(|_| message.starts_with("unknown field"))
        {
            field.problem(format!("unknown key; {}", suggest(&field, known)))
        } else if message.starts_with("invalid ") {
            let found = message.rsplit_once(", expected").map_or(&*message, |(found, _)| found);
            let found = found.split_once(": ").map_or(found, |(_, found)| found);
            let found = match found {
                "map" => "a table",
                "sequence" => "a list",
                other => other,
            };
            field.misfit(found)
        } else {
            field.problem(message)
        }
    }
}

/// `known` is serde's list of the keys allowed beside `field`, each in backquotes.
fn suggest(field: &Field, known: &str) -> String {
    let known: Vec<_> = known.split('`').skip(1).step_by(2).collect();
    let Some(Step::Key(typed)) = field.0.last() else { return String::new() };
    let typed = typed.to_lowercase();
    let homes = EXAMPLES.iter().map(|(key, _)| key.rsplit_once('.').unwrap_or(("", key)));
    let home = homes.filter(|(_, key)| *key == typed).map(|(table, _)| table).next();
    let nearest = known.iter().min_by_key(|key| strsim::osa_distance(key, &typed));
    match (nearest.filter(|key| strsim::osa_distance(key, &typed) <= 2), home) {
        (Some(key), _) => format!("write `{key}`"),
        (None, Some("")) => "move it to the top of the file, above every table".into(),
        (None, Some(table)) => format!("move it into the table `{table}`"),
        (None, None) => format!("remove it, or write one of `{}`", known.join("`, `")),
    }
}
