//! A YAML tree to a message.

use std::collections::HashMap;

use jiff::tz::TimeZone;
use prost_reflect::{DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value as Field};
use quoron_common::time;

use super::{
    NOT_KEYS,
    tree::{Entry, Fault, Node, Value},
    write::enum_word,
};

pub fn document<M: prost::Message + Default>(node: &Node) -> Result<M, Fault> {
    // A time without an offset is local to the job. A zone that is not known is reported by the job's check.
    let zone = node.text_at("timezone").and_then(|name| time::zone(name).ok()).unwrap_or(TimeZone::UTC);
    let message = Reader { zone }.message(quoron_proto::descriptor_of::<M>(), node, "")?;
    message.transcode_to().map_err(|error| Fault::new(node.line, error))
}

fn fault(line: usize, path: &str, cause: impl std::fmt::Display) -> Fault {
    Fault::new(line, if path.is_empty() { format!("a job: {cause}") } else { format!("{path}: {cause}") })
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn entries<'a>(node: &'a Node, path: &str) -> Result<&'a [Entry], Fault> {
    match &node.value {
        Value::Map(entries) => Ok(entries),
        Value::Null => Ok(&[]),
        _ => Err(fault(node.line, path, "expected keys with values, such as `name: value`")),
    }
}

fn text<'a>(node: &'a Node, path: &str) -> Result<&'a str, Fault> {
    match &node.value {
        Value::Text(text) => Ok(text),
        Value::Null => Err(fault(node.line, path, "it has no value; write \"\" for empty text, or leave the key out")),
        _ => Err(fault(node.line, path, "expected one value; text that begins with [ or { needs quotes")),
    }
}

struct Reader {
    zone: TimeZone,
}

impl Reader {
    fn message(&self, descriptor: MessageDescriptor, node: &Node, path: &str) -> Result<DynamicMessage, Fault> {
        let mut message = DynamicMessage::new(descriptor.clone());
        let mut given = Vec::new();
        for entry in entries(node, path)?.iter().filter(|entry| !(path.is_empty() && same_word(&entry.key, "kind"))) {
            let path = join(path, &entry.key);
            let mut field = field_for(&descriptor, &entry.key).map_err(|cause| fault(entry.line, &path, cause))?;
            if given.contains(&field) {
                return Err(fault(entry.line, &path, "the key is given twice"));
            }
            given.push(field.clone());
            if field.name() == "command" && matches!(entry.node.value, Value::List(_)) {
                field = descriptor.get_field_by_name("argv").unwrap_or(field);
            }
            if field.name() == "shards" && text(&entry.node, &path).is_ok_and(|text| same_word(text, "broadcast")) {
                message.set_field_by_name("broadcast", Field::Bool(true));
                continue;
            }
            let node = Node {
                line: if matches!(entry.node.value, Value::Null) { entry.line } else { entry.node.line },
                ..entry.node.clone()
            };
            message.set_field(&field, self.field(&field, &node, &path)?);
        }
        Ok(message)
    }

    fn field(&self, field: &FieldDescriptor, node: &Node, path: &str) -> Result<Field, Fault> {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let kind = entry.map_entry_value_field().kind();
                let pair = |entry: &Entry| {
                    Ok((
                        MapKey::String(entry.key.to_string()),
                        self.value(&kind, &entry.node, &join(path, &entry.key))?,
                    ))
                };
                entries(node, path)?.iter().map(pair).collect::<Result<HashMap<_, _>, _>>().map(Field::Map)
            }
            kind if field.is_list() => {
                node.items().iter().map(|item| self.value(&kind, item, path)).collect::<Result<_, _>>().map(Field::List)
            }
            kind => self.value(&kind, node, path),
        }
    }

    fn value(&self, kind: &Kind, node: &Node, path: &str) -> Result<Field, Fault> {
        let Kind::Message(descriptor) = kind else {
            return scalar(kind, text(node, path)?).map_err(|cause| fault(node.line, path, cause));
        };
        let mut message = DynamicMessage::new(descriptor.clone());
        let millis = match (descriptor.full_name(), &node.value) {
            ("google.protobuf.Duration", _) => time::parse_duration(text(node, path)?),
            ("google.protobuf.Timestamp", _) if same_word(path, "end") => {
                time::parse_last_time(text(node, path)?, &self.zone)
            }
            ("google.protobuf.Timestamp", _) => time::parse_time(text(node, path)?, &self.zone),
            ("quoron.v1.Range", Value::Text(text)) => {
                let range = quoron_common::range::parse(text).map_err(|cause| fault(node.line, path, cause))?;
                return Ok(Field::Message(quoron_proto::to_dynamic(&range)));
            }
            ("quoron.v1.Value", Value::Text(_) | Value::Null) => {
                message.set_field_by_name("text", Field::String(text(node, path)?.to_owned()));
                return Ok(Field::Message(message));
            }
            ("quoron.v1.Value", Value::Map(entries)) if entries.len() != 1 => {
                return Err(fault(node.line, path, "write a value, or {secret: NAME}"));
            }
            _ => return self.message(descriptor.clone(), node, path).map(Field::Message),
        };
        let duration = time::to_duration(millis.map_err(|error| fault(node.line, path, error))?).unwrap_or_default();
        message.set_field_by_name("seconds", Field::I64(duration.seconds));
        message.set_field_by_name("nanos", Field::I32(duration.nanos));
        Ok(Field::Message(message))
    }
}

/// Letter case, and `-` or `_` between words, make no difference.
fn same_word(a: &str, b: &str) -> bool {
    let letters =
        |word| str::bytes(word).filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase());
    letters(a).eq(letters(b))
}

fn field_for(descriptor: &MessageDescriptor, key: &str) -> Result<FieldDescriptor, String> {
    let is_key = |field: &FieldDescriptor| !NOT_KEYS.contains(&field.name());
    let keys = || descriptor.fields().filter(is_key);
    descriptor
        .get_field_by_name(key)
        .filter(is_key)
        .or_else(|| keys().find(|field| same_word(field.name(), key)))
        .ok_or_else(|| {
            let key: String = key.to_lowercase().chars().take(64).collect();
            let nearest = keys().min_by_key(|field| strsim::damerau_levenshtein(field.name(), &key));
            format!("unknown key; did you mean {:?}?", nearest.as_ref().map_or("", FieldDescriptor::name))
        })
}

fn scalar(kind: &Kind, text: &str) -> Result<Field, String> {
    let not_a = |what| format!("{text:?} is not {what}");
    match kind {
        Kind::Bool => match &*text.to_lowercase() {
            "true" | "yes" | "on" => Ok(Field::Bool(true)),
            "false" | "no" | "off" => Ok(Field::Bool(false)),
            _ => Err(not_a("true or false")),
        },
        Kind::Int32 => text.parse().map(Field::I32).map_err(|_| not_a("a whole number")),
        Kind::Int64 => text.parse().map(Field::I64).map_err(|_| not_a("a whole number")),
        Kind::Uint32 => text.parse().map(Field::U32).map_err(|_| not_a("a whole number from 0 to 4294967295")),
        Kind::Double => text.parse().map(Field::F64).map_err(|_| not_a("a number, such as 2 or 0.5")),
        Kind::Enum(values) => enum_number(values, text).map(Field::EnumNumber),
        _ => Ok(Field::String(text.to_owned())),
    }
}

fn enum_number(values: &EnumDescriptor, text: &str) -> Result<i32, String> {
    let named = || values.values().filter(|value| value.number() != 0);
    let found = named().find(|value| same_word(&enum_word(value), text) || same_word(value.name(), text));
    found.map(|value| value.number()).ok_or_else(|| {
        format!("{text:?} is not one of {}", named().map(|value| enum_word(&value)).collect::<Vec<_>>().join(", "))
    })
}
