//! Secrets are files. They are read for each attempt, so a rotated one needs no restart.

use std::path::PathBuf;

use quoron_proto::api::{self, value::Source};

pub struct Secrets(Option<PathBuf>);

impl Secrets {
    pub fn new(directory: Option<PathBuf>) -> anyhow::Result<Self> {
        if let Some(directory) = directory.as_ref().filter(|directory| !directory.is_dir()) {
            anyhow::bail!("--secrets-dir {} is not a directory", directory.display());
        }
        Ok(Self(directory))
    }

    pub fn resolve(&self, value: &api::Value) -> Result<String, String> {
        let name = match &value.source {
            Some(Source::Secret(name)) => name,
            Some(Source::Text(text)) => return Ok(text.clone()),
            None => return Ok(String::new()),
        };
        let directory = self
            .0
            .as_ref()
            .ok_or_else(|| format!("the job needs the secret {name:?}, and the executor has no --secrets-dir"))?;
        if name.contains('/') || name.starts_with('.') {
            return Err(format!("{name:?} is not a secret's name"));
        }
        let text = std::fs::read_to_string(directory.join(name))
            .map_err(|error| format!("cannot read the secret {name:?}: {error}"))?;
        // An editor adds these, and nobody means them.
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }
}
