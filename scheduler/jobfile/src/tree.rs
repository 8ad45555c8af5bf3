//! YAML as a tree that keeps each value's line, and each scalar's text as it was typed.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, mpsc},
};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

const MAX_DEPTH: usize = 32;
/// With its aliases written out, a file may be this many times as large, and a mebibyte more.
const MAX_EXPANSION: usize = 100;
const DOCUMENTS_IN_A_BATCH: usize = 256;

#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

impl Fault {
    pub fn new(line: usize, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }
}

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Arc<str>,
    pub line: usize,
    pub node: Node,
}

impl Node {
    /// The items of a list. Anything else is a list of itself, and nothing is an empty one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// None unless it is a map.
    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key.eq_ignore_ascii_case(key)).map(|entry| &entry.node)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// The line of the key that a dotted path names, or of as much of the path as exists.
    pub fn line_of(&self, path: &str) -> usize {
        let Value::Map(entries) = &self.value else { return self.line };
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let find = |key: &str| entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(key));
        match (find(path), find(first)) {
            (Some(entry), _) => entry.line,
            (None, Some(entry)) => entry.node.line_of(rest),
            (None, None) => self.line,
        }
    }
}

/// Passes each document on as it is read.
pub fn parse(text: &str, mut accept: impl FnMut(Node)) -> Result<(), Fault> {
    let text = text.trim_start_matches('\u{feff}');
    let budget = text.len() * MAX_EXPANSION + (1 << 20);
    let mut reader = Reader { text, parser: Parser::new_from_str(text), anchors: HashMap::new(), size: 0, budget };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::DocumentStart(_), _) => {
                let first = reader.next()?;
                accept(reader.node(first, 0)?);
            }
            _ => {}
        }
    }
}

/// The same, but it reads on while the documents before are worked on.
pub fn parse_ahead(text: &str, accept: impl FnMut(Node)) -> Result<(), Fault> {
    let (sender, documents) = mpsc::sync_channel(4);
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let mut batch = Vec::new();
            let result = parse(text, |document| {
                batch.push(document);
                if batch.len() == DOCUMENTS_IN_A_BATCH {
                    let _ = sender.send(std::mem::take(&mut batch));
                }
            });
            let _ = sender.send(batch);
            result
        });
        documents.into_iter().flatten().for_each(accept);
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each with its size.
    anchors: HashMap<usize, (Node, usize)>,
    /// Of all that has been read, with aliases written out.
    size: usize,
    budget: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        match self.parser.next_event() {
            None => Ok((Event::StreamEnd, 0)),
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let line = error.marker().line();
                // The scanner reads ahead, so it meets its own limit before the tree meets ours.
                if error.info().contains("recursion limit") {
                    return Err(too_deep(line));
                }
                let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
                let needs_quotes = source.contains(": *") || source.contains(": @") || source.matches(": ").count() > 1;
                let advice =
                    if needs_quotes { "; a value that begins with * or @, or holds \": \", needs quotes" } else { "" };
                // YAML notices such lines only at the next.
                if let Some(line) = self.text.lines().take(line).position(|line| line.starts_with("```")) {
                    return Err(Fault::new(line + 1, "a job file has no lines with ```"));
                }
                if let Some(line) =
                    self.text.lines().take(line).position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}'))
                {
                    return Err(Fault::new(line + 1, "the line holds a no-break space where YAML needs a plain one"));
                }
                Err(Fault::new(line, format!("this is not valid YAML: {}{advice}", error.info())))
            }
        }
    }

    fn node(&mut self, (event, line): (Event<'a>, usize), depth: usize) -> Result<Node, Fault> {
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let size_before = self.size;
        self.size += 1;
        let (value, anchor) = match event {
            Event::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err(Fault::new(line, "a value that begins with ! needs quotes"));
            }
            Event::Scalar(text, style, anchor, _) => {
                self.size += text.len();
                let is_null = style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { Value::Null } else { Value::Text(text.into()) }, anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?.into()), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(to_entries(&self.children(depth)?)?.into()), anchor),
            Event::Alias(anchor) => {
                let (node, size) =
                    self.anchors.get(&anchor).ok_or_else(|| Fault::new(line, "an alias refers to itself"))?;
                self.size += size;
                if self.size > self.budget {
                    return Err(Fault::new(line, format!("aliases make the file over {MAX_EXPANSION} times as large")));
                }
                return Ok(node.clone());
            }
            _ => (Value::Null, 0),
        };
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.size - size_before));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Fault> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, _) => return Ok(children),
                event => children.push(self.node(event, depth + 1)?),
            }
        }
    }
}

fn too_deep(line: usize) -> Fault {
    Fault::new(line, format!("the file is nested more than {MAX_DEPTH} deep"))
}

/// Pairs keys with values, and takes in the maps that `<<` names.
fn to_entries(children: &[Node]) -> Result<Vec<Entry>, Fault> {
    let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
    for [key, node] in children.as_chunks().0 {
        let (line, Value::Text(key)) = (key.line, &key.value) else {
            return Err(Fault::new(key.line, "a key must be text"));
        };
        let maps =
            node.items().iter().map(|item| if let Value::Map(entries) = &item.value { Some(entries) } else { None });
        if let Some(maps) = (&**key == "<<").then(|| maps.collect::<Option<Vec<_>>>()).flatten() {
            merged.extend(maps.into_iter().flat_map(|map| map.iter()));
        } else if keys.insert(key) {
            entries.push(Entry { key: Arc::clone(key), line, node: node.clone() });
        } else {
            return Err(Fault::new(line, format!("{key}: the key is given twice")));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| keys.insert(&entry.key)).cloned());
    Ok(entries)
}
