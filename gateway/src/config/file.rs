//! A config as it stands in its file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{anyhow, bail};
use serde::Deserialize;
use toml_edit::Document;

use super::{Config, Field, Problem, edit};
use crate::files;
use crate::keys::PrivateKey;

#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub config: Config,
    document: Document<String>,
}

impl ConfigFile {
    /// An error starts with the file, the line and the key.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        match fs::read_to_string(path) {
            Ok(text) => Self::parse(path, text),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                bail!("{}: this is not UTF-8 text; save it as UTF-8", path.display())
            }
            Err(error) => bail!("{}: can't read it: {error}", path.display()),
        }
    }

    pub fn parse(path: &Path, text: String) -> anyhow::Result<Self> {
        let document = Document::parse(text.clone())
            .map_err(|error| not_toml(path, &text, error.span(), error.message()))?;
        let json = serde_json::Value::deserialize(toml_edit::de::Deserializer::from(document.clone()))
            .map_err(|error| not_toml(path, &text, error.span(), error.message()))?;
        let config = Config::from_json(&json).map_err(|problem| locate(path, &document, &problem))?;
        Ok(Self { path: path.into(), config, document })
    }

    /// Puts the file and the line in front of a problem that was found later.
    pub fn locate(&self, problem: &Problem) -> anyhow::Error {
        locate(&self.path, &self.document, problem)
    }

    /// Where a path that is written in the config leads.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.config
            .state_dir
            .as_ref()
            .map_or_else(|| self.path.with_extension("state"), |dir| self.resolve(dir))
    }

    pub fn load_key(&self) -> anyhow::Result<PrivateKey> {
        let key = PrivateKey::load(&self.resolve(&self.config.key_file))
            .map_err(|error| self.locate(&Field::top("key_file").problem(error.to_string())))?;
        self.config.check_against_own_key(key.public()).map_err(|problem| self.locate(&problem))?;
        Ok(key)
    }

    /// The same file, edited to say `config`. Comments and untouched lines stay as they are.
    pub fn edited(&self, config: &Config) -> anyhow::Result<Self> {
        let mut document = self.document.clone().into_mut();
        edit::apply(&mut document, &self.config.to_json(), &config.to_json());
        let edited = Self::parse(&self.path, document.to_string())?;
        anyhow::ensure!(edited.config == *config, "the change can't be written in this file's layout");
        Ok(edited)
    }

    pub fn save(&self) -> io::Result<()> {
        files::replace(&self.path, self.document.raw())
    }
}

fn locate(path: &Path, document: &Document<String>, problem: &Problem) -> anyhow::Error {
    let line = line_at(document.raw(), problem.field.offset_in(document.as_item()));
    anyhow!("{}:{line}: {}: {}", path.display(), problem.field.dotted(), problem.message)
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The parser's words, and advice for the slips that pasting from a document brings.
fn not_toml(path: &Path, text: &str, span: Option<Range<usize>>, message: &str) -> anyhow::Error {
    let number = line_at(text, span.map_or(0, |span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let is_key = |key: &&str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key).map(|key| format!(" {key}:"));
    let advice = if line.contains(['“', '”', '‘', '’']) {
        "write straight quotes, not curly ones"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "write plain spaces, not no-break ones"
    } else if line.contains('\r') {
        "end each line with LF or CRLF"
    } else if message.contains("duplicate") {
        "write each key once in a table, and [[tunnel]] or [[tunnel.path]] with two brackets"
    } else {
        "write key = \"text\", key = 12, key = true or key = [\"a\", \"b\"]"
    };
    anyhow!("{}:{number}:{} {}; {advice}", path.display(), key.unwrap_or_default(), message.trim())
}
