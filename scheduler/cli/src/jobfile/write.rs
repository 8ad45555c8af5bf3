//! A message to YAML that reads back as the same message.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use prost_reflect::{DynamicMessage, EnumValueDescriptor, FieldDescriptor, Kind, ReflectMessage, Value};
use quoron_common::time;
use quoron_proto::api;

use super::NOT_KEYS;

pub fn to_yaml(job: &api::Job) -> String {
    keys_of(job).into_iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}

/// The keys whose values differ.
pub fn changed_keys(before: &api::Job, after: &api::Job) -> Vec<String> {
    let (before, after) = (keys_of(before), keys_of(after));
    let changed = after.iter().filter(|pair| !before.contains(pair));
    let removed = before.iter().filter(|(key, _)| after.iter().all(|(kept, _)| kept != key));
    changed.chain(removed).map(|(key, _)| key.clone()).collect()
}

/// Each key that is set, with its value on one line.
fn keys_of(job: &api::Job) -> Vec<(String, String)> {
    Writer { zone: time::zone(&job.timezone).unwrap_or(TimeZone::UTC) }.pairs(&quoron_proto::to_dynamic(job))
}

/// `ROUTE_ROUND_ROBIN` is `round-robin` in a file.
pub fn enum_word(value: &EnumValueDescriptor) -> String {
    value.name().split_once('_').map_or(value.name(), |(_, word)| word).to_lowercase().replace('_', "-")
}

struct Writer {
    zone: TimeZone,
}

impl Writer {
    fn pairs(&self, message: &DynamicMessage) -> Vec<(String, String)> {
        let pair = |(field, value): (FieldDescriptor, &Value)| match field.name() {
            "argv" => Some(("command".to_owned(), self.value(&field.kind(), value))),
            name if NOT_KEYS.contains(&name) => None,
            name => Some((name.to_owned(), self.value(&field.kind(), value))),
        };
        message.fields().filter_map(pair).collect()
    }

    fn value(&self, kind: &Kind, value: &Value) -> String {
        match (value, kind) {
            (Value::String(text), _) => quote(text),
            (Value::EnumNumber(number), Kind::Enum(values)) => {
                values.get_value(*number).as_ref().map(enum_word).unwrap_or_default()
            }
            (Value::List(items), _) => {
                format!("[{}]", items.iter().map(|item| self.value(kind, item)).collect::<Vec<_>>().join(", "))
            }
            (Value::Map(map), Kind::Message(entry)) => {
                let sorted: BTreeMap<_, _> =
                    map.iter().map(|(key, value)| (key.as_str().unwrap_or_default(), value)).collect();
                flow_map(
                    sorted
                        .into_iter()
                        .map(|(key, value)| (quote(key), self.value(&entry.map_entry_value_field().kind(), value))),
                )
            }
            (Value::Message(message), _) => self.message(message),
            (value, _) => value.to_string(),
        }
    }

    fn message(&self, message: &DynamicMessage) -> String {
        match message.descriptor().full_name() {
            "google.protobuf.Duration" => time::format_duration(time::from_duration(message.transcode_to().ok())),
            "google.protobuf.Timestamp" => {
                quote(&time::format_time(time::from_timestamp(message.transcode_to().ok()), &self.zone))
            }
            "quoron.v1.Value" if message.fields().all(|(field, _)| field.name() == "text") => {
                quote(message.get_field_by_name("text").as_deref().and_then(Value::as_str).unwrap_or_default())
            }
            _ => flow_map(self.pairs(message)),
        }
    }
}

fn flow_map(pairs: impl IntoIterator<Item = (String, String)>) -> String {
    format!("{{{}}}", pairs.into_iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", "))
}

/// Bare if no YAML reader could take it for anything but text. A JSON string is also a YAML string.
fn quote(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&&*text.to_lowercase());
    if is_word {
        return text.to_owned();
    }
    let escape =
        |c: char| if c.is_control() || c == '\u{feff}' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}
