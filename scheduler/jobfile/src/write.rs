//! A message to YAML that reads back as the same message.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use prost_reflect::{DynamicMessage, EnumValueDescriptor, FieldDescriptor, Kind, ReflectMessage, Value};
use quoron_common::time;
use quoron_proto::api;

use super::NOT_KEYS;

pub fn to_yaml<M: prost::Message>(document: &M) -> String {
    keys_of(document).into_iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}

/// A key with its value before and after, where it has one.
pub struct Difference {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

pub fn differences(before: &api::Job, after: &api::Job) -> Vec<Difference> {
    let (mut before, mut differences) = (keys_of(before), Vec::new());
    for (key, after) in keys_of(after) {
        let before = before.extract_if(.., |(earlier, _)| *earlier == key).next().map(|(_, value)| value);
        differences.extend((before.as_ref() != Some(&after)).then_some(Difference { key, before, after: Some(after) }));
    }
    differences.extend(before.into_iter().map(|(key, value)| Difference { key, before: Some(value), after: None }));
    differences
}

/// Each key that is set, with its value on one line.
pub fn keys_of<M: prost::Message>(document: &M) -> Vec<(String, String)> {
    let message = quoron_proto::to_dynamic(document);
    let zone = message.get_field_by_name("timezone").and_then(|name| time::zone(name.as_str()?).ok());
    Writer { zone: zone.unwrap_or(TimeZone::UTC) }.pairs(&message)
}

/// `ON_LOST_FAIL` is `fail` in a file. The prefix is what all the values share with the first, `ON_LOST_UNSPECIFIED`.
pub fn enum_word(value: &EnumValueDescriptor) -> String {
    let prefix_length = value.parent_enum().default_value().name().trim_end_matches("UNSPECIFIED").len();
    value.name().get(prefix_length..).unwrap_or_default().to_lowercase().replace('_', "-")
}

/// The words that a key of a document takes, if it is an enum.
pub fn choices<M: prost::Message>(key: &str) -> Vec<String> {
    let values =
        quoron_proto::descriptor_of::<M>().get_field_by_name(key).and_then(|field| field.kind().as_enum().cloned());
    values.iter().flat_map(|values| values.values().skip(1)).map(|value| enum_word(&value)).collect()
}

struct Writer {
    zone: TimeZone,
}

impl Writer {
    fn pairs(&self, message: &DynamicMessage) -> Vec<(String, String)> {
        let pair = |(field, value): (FieldDescriptor, &Value)| match field.name() {
            "argv" => Some(("command".to_owned(), self.value(&field.kind(), value))),
            "broadcast" => Some(("shards".to_owned(), "broadcast".to_owned())),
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
pub fn quote(text: &str) -> String {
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
