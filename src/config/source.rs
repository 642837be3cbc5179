//! Reads the config file, and points at the line of whatever is wrong in it.

use super::Invalid;
use super::file::File;
use directories::ProjectDirs;
use dutbroker_actors::error::nearest;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};
use toml::Spanned;

const LONGEST_SECRET: u64 = 4096;

#[derive(Default)]
pub struct Source {
    /// Absolute. `None` when there is no config file.
    pub path: Option<PathBuf>,
    text: String,
    pub(super) file: File,
}

pub(super) fn user_folders() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "dutbroker")
}

pub fn user_state_dir() -> Result<PathBuf, Invalid> {
    let folders =
        user_folders().ok_or_else(|| Invalid("this user has no home folder; set state_dir in a config".into()))?;
    Ok(folders.state_dir().unwrap_or(folders.data_dir()).into())
}

pub fn read_text(path: &Path) -> Result<String, String> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(format!("{} is not UTF-8; save it as UTF-8", path.display()))
        }
        Err(error) => Err(format!("{} cannot be read: {error}", path.display())),
    }
}

/// A token or a password: one line, without its line end.
pub fn read_secret(path: &Path) -> Result<String, String> {
    if path.metadata().is_ok_and(|file| file.len() > LONGEST_SECRET) {
        return Err(format!("{} is too long to be a secret; it must hold one line", path.display()));
    }
    match read_text(path)?.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} is empty; put the secret in it", path.display())),
        lines if lines.contains(['\r', '\n', '\0']) => Err(format!("{} must hold one line of UTF-8", path.display())),
        secret => Ok(secret.into()),
    }
}

impl Source {
    /// Without a `path`, the user's own config file is read if there is one.
    pub fn read(path: Option<&Path>) -> Result<Self, Invalid> {
        let default =
            || user_folders().map(|folders| folders.config_dir().join("dutbroker.toml")).filter(|path| path.exists());
        let Some(path) = path.map(PathBuf::from).or_else(default) else { return Ok(Self::default()) };
        let text = read_text(&path).map_err(Invalid)?;
        let source = Self { path: Some(std::path::absolute(&path).unwrap_or(path)), text, file: File::default() };
        match toml::from_str(&source.text) {
            Ok(file) => Ok(Self { file, ..source }),
            Err(error) => {
                let (span, mut message) =
                    (error.span().unwrap_or_default(), with_suggestion(error.message().trim_end()));
                let line = source.text.lines().nth(source.line_of(&span) - 1).unwrap_or_default();
                // As a web page or a word processor leaves them.
                if line.contains(['\u{a0}', '\u{3000}', '“', '”', '‘', '’']) {
                    message += ". The line has a curly quote or a no-break space; retype it";
                }
                Err(source.error_at(span, message))
            }
        }
    }

    fn line_of(&self, span: &Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    fn error_at(&self, span: Range<usize>, message: impl Display) -> Invalid {
        let line = self.line_of(&span);
        Invalid(format!("{}, line {line}: {message}", self.path.as_deref().unwrap_or(Path::new("config")).display()))
    }

    pub(super) fn error<T>(&self, value: &Spanned<T>, message: impl Display) -> Invalid {
        self.error_at(value.span(), message)
    }

    /// A relative path starts at the config file, and `~/` at the user's home.
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path),
        }
    }

    pub(super) fn secret(&self, path: &Spanned<PathBuf>) -> Result<String, Invalid> {
        read_secret(&self.locate(path.get_ref())).map_err(|problem| self.error(path, problem))
    }

    pub fn state_dir(&self) -> Result<PathBuf, Invalid> {
        self.file.state_dir.as_deref().map_or_else(user_state_dir, |path| Ok(self.locate(path)))
    }
}

/// serde says: unknown field `baud`, expected one of `name`, `path`, `baud_rate`.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown ")).and_then(|given| nearest(given, quoted)) {
        Some(guess) => format!("{}. Did you mean `{guess}`?", message.replacen("unknown field", "unknown key", 1)),
        None => message.into(),
    }
}
