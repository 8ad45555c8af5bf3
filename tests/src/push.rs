//! Runs the example `push` against a cluster.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Cluster, ROOT_TOKEN, command};

/// Returns its figures, once it has checked its own count. With `--churn`, the leader is killed midway too.
pub async fn push(cluster: &mut Cluster, flags: &str) -> serde_json::Value {
    let mut command = command("examples/push", cluster.home());
    command.args(flags.split(' ')).env("QUORON_SERVER", cluster.servers()).env("QUORON_TOKEN", ROOT_TOKEN);
    let mut example = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut messages, mut said) = (BufReader::new(example.stderr.take().unwrap()).lines(), String::new());
    while let Some(message) = messages.next_line().await.unwrap() {
        if message.starts_with("midway") {
            let leader = cluster.leader().await;
            cluster.nodes[leader].kill().await;
        }
        said += &format!("{message}\n");
    }
    let output = example.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stdout));
    serde_json::from_slice(&output.stdout).unwrap()
}
