//! Rows of a database table, from JSON, CSV or TSV.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use serde_json::{Value, value::RawValue};

use super::{Import, Place, Source};

pub struct Row {
    pub place: Place,
    /// By the name of the column in lower case, without `_`, so that `job_desc` and `jobDesc` are one.
    cells: BTreeMap<String, String>,
}

fn key_of(column: &str) -> String {
    column.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

impl Row {
    pub fn has(&self, column: &str) -> bool {
        self.cells.contains_key(&key_of(column))
    }

    /// Empty for NULL, or if there is no such column.
    pub fn exactly(&self, column: &str) -> &str {
        self.cells.get(&key_of(column)).map_or("", |cell| cell)
    }

    /// Without the `.0` that some programs give a whole number.
    pub fn get(&self, column: &str) -> &str {
        let cell = self.exactly(column).trim();
        cell.strip_suffix(".0").filter(|whole| whole.parse::<u32>().is_ok()).unwrap_or(cell)
    }
}

/// One of `telling_columns` marks the header.
pub fn read(import: &mut Import, source: &Source, telling_columns: &[&str]) -> anyhow::Result<Vec<Row>> {
    match source.text.trim_start().starts_with(['{', '[']) {
        true => from_json(import, source).with_context(|| format!("{} is not the JSON of a list", source.path)),
        false => from_separated(source, telling_columns),
    }
}

/// Counts on from where it was last asked.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    /// Of the first byte from `offset` on that is no line break.
    fn at(&mut self, offset: usize) -> usize {
        let offset = offset + self.text[offset..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        self.line += self.text[self.offset.min(offset)..offset].iter().filter(|byte| **byte == b'\n').count();
        self.offset = offset;
        self.line
    }
}

/// The console wraps its list in one `data`, or in later versions two.
fn from_json(import: &mut Import, source: &Source) -> anyhow::Result<Vec<Row>> {
    let text = &*source.text;
    let (mut list, mut total): (&RawValue, usize) = (serde_json::from_str(text)?, 0);
    for _ in 0..2 {
        let Ok(wrapper) = serde_json::from_str::<BTreeMap<String, &RawValue>>(list.get()) else { break };
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| wrapper.get(*key).copied());
        total =
            first_of(&["recordsFiltered", "total", "totalCount"]).and_then(|it| it.get().parse().ok()).unwrap_or(total);
        list = first_of(&["data", "pageData", "content"]).context("it has no `data`")?;
    }
    let (mut rows, mut lines) = (Vec::new(), Lines { text: text.as_bytes(), offset: 0, line: 1 });
    for item in serde_json::from_str::<Vec<&RawValue>>(list.get())? {
        let place = source.at(lines.at(item.get().as_ptr().addr() - text.as_ptr().addr()));
        let object: BTreeMap<String, Value> =
            serde_json::from_str(item.get()).with_context(|| format!("line {}", place.line))?;
        let text_of = |value: Value| {
            if value.is_null() {
                String::new()
            } else {
                value.as_str().map_or_else(|| value.to_string(), str::to_owned)
            }
        };
        rows.push(Row {
            place,
            cells: object.into_iter().map(|(column, value)| (key_of(&column), text_of(value))).collect(),
        });
    }
    if total > rows.len() {
        import
            .note(&source.at(1), format!("this page holds only {} of {total} rows; fetch the others too", rows.len()));
    }
    Ok(rows)
}

fn from_separated(source: &Source, telling_columns: &[&str]) -> anyhow::Result<Vec<Row>> {
    let text = &*source.text;
    let is_header = |line: &str, separator: char| {
        line.split(separator).any(|cell| telling_columns.iter().any(|it| key_of(it) == key_of(cell)))
    };
    // A title may stand above it.
    let header = text.split(['\r', '\n']).find_map(|line| {
        Some((line, ['\t', ',', ';', '|'].into_iter().find(|it| line.contains(*it) && is_header(line, *it))?))
    });
    let Some((header, separator)) = header else {
        bail!(
            "{} has no header with a column {}; export the table with its header",
            source.path,
            telling_columns.join(" or ")
        );
    };
    let start = header.as_ptr().addr() - text.as_ptr().addr();
    // `mysql --batch` quotes nothing, and leaves a carriage return in a cell as it is.
    let is_batch = separator == '\t' && !header.contains('"');
    let mut reader = csv::ReaderBuilder::new();
    if is_batch {
        reader.quoting(false).terminator(csv::Terminator::Any(b'\n'));
    }
    let mut reader = reader.delimiter(separator as u8).flexible(true).from_reader(&text.as_bytes()[start..]);
    let columns: Vec<_> = reader.headers()?.iter().map(key_of).collect();
    let (mut rows, mut lines) = (Vec::new(), Lines { text: text.as_bytes(), offset: 0, line: 1 });
    for record in reader.records() {
        let record = record?;
        let place = source.at(lines.at(start + record.position().map_or(0, |position| position.byte() as usize)));
        let filled = |cells: &mut dyn Iterator<Item = &str>| cells.filter(|cell| !cell.trim().is_empty()).count();
        if filled(&mut record.iter()) == 0 || record.iter().map(key_of).eq(columns.iter().cloned()) {
            continue;
        } else if filled(&mut record.iter().skip(columns.len())) > 0 {
            bail!("{place}: the row has more cells than the header; a cell that holds {separator:?} needs quotes");
        }
        if is_batch && record.iter().any(|cell| cell.starts_with('"')) && record.len() < columns.len() {
            bail!(
                "{place}: the row has fewer cells than the header; TSV is read without quotes, so export CSV instead"
            );
        }
        let is_padded = header.contains(&format!("{separator} "));
        let cell = |cell: &str| match if is_padded { cell.trim() } else { cell.trim_end_matches('\r') } {
            "NULL" | "\\N" => String::new(),
            cell if separator == '\t' => unescape(cell),
            cell => cell.replace("\r\n", "\n"),
        };
        rows.push(Row {
            place,
            cells: columns
                .iter()
                .cloned()
                .zip(record.iter().map(cell).chain(std::iter::repeat(String::new())))
                .collect(),
        });
    }
    Ok(rows)
}

/// As `mysql --batch` writes a cell.
fn unescape(cell: &str) -> String {
    cell.split("\\\\")
        .map(|part| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r").replace("\r\n", "\n"))
        .collect::<Vec<_>>()
        .join("\\")
}
