//! Tables, JSON and error messages.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use prost::Message;
use quoron_common::time;
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use tonic::{Code, Status};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", text.trim_end())?)
}

/// Prints the JSON of a list's reply one item at a time. As one value, it would take many times the list's memory.
pub fn print_page<M: Message>(field: &str, items: &[M], next_page_token: &str) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let mut json = serde_json::Serializer::pretty(&mut out);
    let mut page = json.serialize_map(None)?;
    page.serialize_entry(field, &Items(items))?;
    page.serialize_entry("nextPageToken", next_page_token)?;
    SerializeMap::end(page)?;
    writeln!(out)?;
    out.flush()
}

struct Items<'a, M>(&'a [M]);

impl<M: Message> Serialize for Items<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.0.len()))?;
        for item in self.0 {
            list.serialize_element(&quoron_proto::to_json(item).map_err(Error::custom)?)?;
        }
        list.end()
    }
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Keeps users' text from steering the terminal.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { plain.extend(c.escape_debug()) } else { plain.push(c) }
    }
    plain
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    align([header.map(str::to_owned)].into_iter().chain(rows))
}

/// Labelled values, one to a line. Empty ones are left out.
pub fn details<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    align(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [format!("{label}:"), value]))
}

fn align<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths).take(N - 1) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.push_str(&row[N - 1]);
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

pub fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {}\n", plain(&line.replace('\t', "    ")))).collect()
}

/// In the zone, or in UTC if it is empty. Empty for no time.
pub fn time_in(timestamp: Option<prost_types::Timestamp>, zone: &str) -> String {
    let zone = time::zone(zone).unwrap_or(jiff::tz::TimeZone::UTC);
    timestamp.map(|_| time::format_time(time::from_timestamp(timestamp), &zone)).unwrap_or_default()
}

pub fn utc(timestamp: Option<prost_types::Timestamp>) -> String {
    time_in(timestamp, "")
}

/// How long something took. Empty if it has not both started and ended.
pub fn took(start: Option<prost_types::Timestamp>, end: Option<prost_types::Timestamp>) -> String {
    start
        .and(end)
        .map(|_| time::format_roughly(time::from_timestamp(end) - time::from_timestamp(start)))
        .unwrap_or_default()
}

/// An error with its causes, and what to do next.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let Some(status) = cause.downcast_ref::<Status>() else {
            parts.push(cause.to_string());
            continue;
        };
        let advice = match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => "; check QUORON_TOKEN",
            Code::Unavailable => "; check --server and --tls-ca, and `quoron cluster status`",
            Code::NotFound => "; check the name and --namespace",
            _ => "",
        };
        parts.push(format!("{}{advice}", status.message()));
        break;
    }
    parts.join(": ").lines().map(plain).collect::<Vec<_>>().join("\n")
}
