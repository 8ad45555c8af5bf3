//! `quoron cluster backup`, and what `restore` and `recover` print.

use std::{
    fs::File,
    io::{Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use quoron_common::{amount::format_bytes, call, client::is_transient, time};
use quoron_core::cluster::show_id;
use quoron_proto::api;
use quoron_server::Succession;

use crate::{
    output::{self, Format},
    session::Session,
    terminal::Progress,
};

/// An election cuts a backup short, and it starts again.
const TRIES: usize = 3;
const DATED_NAME: &str = "quoron-%Y%m%dT%H%M%SZ.backup";

#[derive(clap::Args)]
pub struct Args {
    /// It is replaced only once the new backup is whole and synced. In a directory, the backup is named by its time
    file: PathBuf,
    /// In a directory, delete all but this many of the newest backups
    #[arg(long, env = "QUORON_KEEP", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Leave out finished instances and the audit trail
    #[arg(long, env = "QUORON_WITHOUT_HISTORY", value_parser = clap::builder::BoolishValueParser::new())]
    without_history: bool,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<()> {
    ensure!(
        args.keep.is_none() || args.file.is_dir(),
        "--keep needs a directory, which {} is not",
        args.file.display()
    );
    if args.file.is_dir() {
        args.file.push(jiff::Timestamp::now().strftime(DATED_NAME).to_string());
    }
    let unwritable = || format!("cannot write {}", args.file.display());
    ensure!(
        args.file != Path::new("-") && args.file.metadata().ok().is_none_or(|it| it.is_file()),
        "a backup goes to a regular file"
    );
    let directory = std::path::absolute(&args.file)?.parent().map(Path::to_owned).with_context(unwritable)?;
    // Only its owner can read a temporary file.
    let mut draft = tempfile::NamedTempFile::new_in(&directory).with_context(unwritable)?;
    let (request, mut tries) = (api::BackupRequest { without_history: args.without_history }, 1);
    while let Err(error) = download(session, request, draft.as_file_mut()).await {
        if tries == TRIES || draft.stream_position()? == 0 || !error.downcast_ref().is_some_and(is_transient) {
            return Err(error);
        }
        tries += 1;
    }
    let bytes = draft.stream_position()?;
    let header = quoron_server::verify_backup(draft.reopen()?).context("the backup did not arrive whole")?;
    draft.as_file().sync_all().with_context(unwritable)?;
    draft.persist(&args.file).with_context(unwritable)?;
    File::open(&directory)?.sync_all()?;
    args.keep.map(|keep| delete_older(&directory, keep)).transpose().context("cannot delete older backups")?;

    let (cluster, time) = (show_id(header.cluster), time::format_utc(header.time));
    output::print(&match session.format {
        Format::Json => {
            format!("{:#}", serde_json::json!({"clusterId": cluster, "time": time, "bytes": bytes, "file": args.file}))
        }
        Format::Table => {
            format!("saved the cluster {cluster} as of {time} in {}: {}", args.file.display(), format_bytes(bytes))
        }
    })
}

fn delete_older(directory: &Path, keep: u32) -> std::io::Result<()> {
    let mut names = directory.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
    names.retain(|name| jiff::civil::DateTime::strptime(DATED_NAME, name.as_encoded_bytes()).is_ok());
    names.sort();
    names.iter().rev().skip(keep as usize).try_for_each(|name| std::fs::remove_file(directory.join(name)))
}

async fn download(session: &Session, request: api::BackupRequest, file: &mut File) -> anyhow::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    let mut responses = call!(session.client, cluster.backup, request).await?;
    let bar = Progress::start();
    while let Some(response) = responses.message().await? {
        file.write_all(&response.data)?;
        bar.show(response.fraction, &format_bytes(file.stream_position()?));
    }
    Ok(())
}

pub fn announce(succession: &Succession, format: Format) -> anyhow::Result<()> {
    let (cluster, time) = (show_id(succession.cluster), time::format_utc(succession.known_until));
    output::print(&match format {
        Format::Json => format!("{:#}", serde_json::json!({"clusterId": cluster, "knownUntil": time})),
        Format::Table => format!(
            "this is now the only node of the cluster {cluster}, which knows what happened until {time}\n\
             Start it, then the other nodes with empty data directories. `quoron missed` lists what may have run since."
        ),
    })
}
