//! Secrets are files. They are read at each use, so a rotated one needs no restart.

use std::{io, path::PathBuf};

use quoron_proto::api::{self, value::Source};

#[derive(Debug)]
pub struct Secrets(Option<PathBuf>);

impl Secrets {
    pub fn new(directory: Option<PathBuf>) -> io::Result<Self> {
        match directory.as_ref().filter(|directory| !directory.is_dir()) {
            Some(directory) => {
                Err(io::Error::other(format!("--secrets-dir {} is not a directory", directory.display())))
            }
            None => Ok(Self(directory)),
        }
    }

    pub fn resolve(&self, value: &api::Value) -> Result<String, String> {
        self.resolve_under("", value)
    }

    /// Only the files whose names begin with `prefix` can be named, and without it.
    pub fn resolve_under(&self, prefix: &str, value: &api::Value) -> Result<String, String> {
        let name = match &value.source {
            Some(Source::Secret(name)) => format!("{prefix}{name}"),
            Some(Source::Text(text)) => return Ok(text.clone()),
            None => return Ok(String::new()),
        };
        let directory =
            self.0.as_ref().ok_or_else(|| format!("the secret {name:?} is needed, and there is no --secrets-dir"))?;
        if name.contains('/') || name.starts_with('.') {
            return Err(format!("{name:?} is not a secret's name"));
        }
        let text = std::fs::read_to_string(directory.join(&name))
            .map_err(|error| format!("cannot read the secret {name:?}: {error}"))?;
        // An editor adds these, and nobody means them.
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }
}
