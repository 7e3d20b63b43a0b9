//! Everything wrong with a configuration, collected so that it is all told at once.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

/// The size limit of a Kubernetes Secret, and several times that of a full CA bundle.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub errors: Vec<String>,
    /// Errors that fail `check` and whatever uses the value, and do not prevent a start.
    pub deferred_errors: Vec<String>,
    pub warnings: Vec<String>,
    /// What works here, but upstream would reject or misread.
    pub not_portable: Vec<String>,
    /// A hash of each file that was read, so that two reports differ if a file did.
    fingerprints: Vec<u64>,
}

impl Report {
    pub fn error(&mut self, place: impl fmt::Display, message: impl fmt::Display) {
        self.errors.push(format!("{place}: {message}"));
    }

    pub fn warn(&mut self, place: impl fmt::Display, message: impl fmt::Display) {
        self.warnings.push(format!("{place}: {message}"));
    }

    pub fn not_portable(&mut self, place: impl fmt::Display, message: impl fmt::Display) {
        self.not_portable.push(format!("{place}: {message}"));
    }

    pub fn merge(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.deferred_errors.extend(other.deferred_errors);
        self.warnings.extend(other.warnings);
        self.not_portable.extend(other.not_portable);
    }

    /// Runs `read`, and records its errors as deferred.
    pub fn defer_errors<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let earlier_count = self.errors.len();
        let value = read(self);
        self.deferred_errors.extend(self.errors.drain(earlier_count..));
        value
    }

    /// Makes each deferred error that is not among `tolerated` an error, so that a reload does not replace a
    /// working value with an invalid one. The file and line are not compared.
    pub fn escalate_new_errors(mut self, tolerated: &[String]) -> Self {
        fn strip_location(error: &str) -> Option<&str> {
            Some(error.split_once(": ")?.1)
        }
        let is_new =
            |error: &mut String| tolerated.iter().all(|known| strip_location(known) != strip_location(error));
        self.errors.extend(self.deferred_errors.extract_if(.., is_new));
        self
    }

    /// Logs what does not prevent a start or a reload.
    pub fn log_nonfatal(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.deferred_errors
            .iter()
            .for_each(|error| tracing::error!("{error}; whatever uses this value fails"));
    }

    /// Keeps a value, or records why there is none.
    pub fn accept<T>(&mut self, place: impl fmt::Display, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.error(place, error)).ok()
    }

    /// Reads the text file that the flag or key at `named_by` points to.
    pub fn read(&mut self, named_by: impl fmt::Display, path: &Path) -> Option<String> {
        let text = read_text(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()));
        let text = self.accept(named_by, text)?;
        self.fingerprints.push(crate::fingerprint(&text));
        match text.strip_prefix('\u{feff}') {
            Some(rest) => {
                self.not_portable(path.display(), "upstream may reject its byte-order mark");
                Some(rest.to_owned())
            }
            None => Some(text),
        }
    }
}

pub fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err("it is larger than the limit of 1 MiB".into()),
        Ok(_) => Ok(text),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err("it is not UTF-8 text; save it as UTF-8".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, bool)> {
    const CLOSE: f64 = 0.6;
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| {
            (candidate, strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase()))
        })
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(candidate, similarity)| (candidate, similarity >= CLOSE))
}
