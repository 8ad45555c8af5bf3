//! `quoron instance logs`.

use std::io::{IsTerminal, Write};

use quoron_common::call;
use quoron_proto::api;

use crate::{
    output::{self, Format},
    session::{Session, follow_stream},
};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Go on, through retries and failovers, until the shard has ended
    #[arg(long, short, env = "QUORON_FOLLOW", value_parser = clap::builder::BoolishValueParser::new())]
    follow: bool,
    #[arg(long, env = "QUORON_SHARD", default_value_t = 0)]
    shard: u32,
    /// From 1 [default: the latest]
    // Not QUORON_ATTEMPT, in which a command sees its own.
    #[arg(long, env = "QUORON_LOGS_ATTEMPT")]
    attempt: Option<u32>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let Args { id, follow, shard, attempt } = args;
    let request = api::ReadOutputRequest {
        id,
        namespace: session.namespace.clone(),
        shard,
        attempt: attempt.unwrap_or(0),
        offset: 0,
        follow,
    };
    let open = async |request| call!(session.client, instances.read_output, request).await;
    follow_stream(request, open, |mut part: api::ReadOutputResponse, request| {
        if request.attempt != 0 && request.attempt != part.attempt {
            eprintln!("attempt {}", part.attempt);
        }
        (request.attempt, request.offset) = (part.attempt, part.next_offset);
        if session.format == Format::Json {
            return session.show(&part, |_| String::new());
        }
        if !part.notice.is_empty() {
            eprintln!("{}", output::plain(&part.notice));
        }
        let mut stdout = std::io::stdout().lock();
        // A file or a pipe gets the bytes as they are. A terminal must not take them for commands.
        if stdout.is_terminal() {
            part.data.retain(|byte| !byte.is_ascii_control() || b"\n\t\r".contains(byte));
        }
        stdout.write_all(&part.data)?;
        Ok(stdout.flush()?)
    })
    .await
}
