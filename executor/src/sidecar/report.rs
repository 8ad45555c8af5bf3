//! The lines by which a command or an application reports: `checkpoint TEXT`, `progress DONE TOTAL` and
//! `output NAME=VALUE`.

use quoron_common::OUTPUT_BYTES;

use crate::{Attempt, Failure};

/// No report is longer.
const LINE_BYTES: usize = 2 * OUTPUT_BYTES;

pub struct ReportReader<'a> {
    attempt: &'a Attempt,
    /// In a reply, a line that is no report is output. In the report file it is a mistake.
    is_mixed: bool,
    line: Vec<u8>,
    /// The line began before what `line` holds, and was too long for a report.
    is_continued: bool,
    first_fault: Option<Failure>,
}

impl<'a> ReportReader<'a> {
    pub fn of_file(attempt: &'a Attempt) -> Self {
        Self { attempt, is_mixed: false, line: Vec::new(), is_continued: false, first_fault: None }
    }

    pub fn of_reply(attempt: &'a Attempt) -> Self {
        Self { is_mixed: true, ..Self::of_file(attempt) }
    }

    pub fn read(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") || self.line.len() > LINE_BYTES {
                self.take_line();
            }
        }
    }

    /// A report that was not understood fails the attempt, or a checkpoint or an output would be lost unseen.
    pub fn finish(mut self) -> Result<(), Failure> {
        self.take_line();
        self.first_fault.map_or(Ok(()), Err)
    }

    fn take_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let is_whole = !std::mem::replace(&mut self.is_continued, !line.ends_with(b"\n")) && line.len() <= LINE_BYTES;
        let text = std::str::from_utf8(&line)
            .ok()
            .filter(|_| is_whole)
            .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        let result = match text.and_then(|text| self.obey(text)) {
            Some(result) => result,
            None if self.is_mixed => return self.attempt.write(&line),
            None if line.trim_ascii().is_empty() => Ok(()),
            None => {
                let start: String = String::from_utf8_lossy(line.trim_ascii()).chars().take(60).collect();
                Err(format!("$QUORON_REPORT has the line {start:?}; write `checkpoint TEXT`, `progress DONE TOTAL` or `output NAME=VALUE`").into())
            }
        };
        self.first_fault = self.first_fault.take().or(result.err());
    }

    /// `None` if the line is no report.
    fn obey(&self, line: &str) -> Option<Result<(), Failure>> {
        let (word, rest) = line.trim_start().split_once(' ')?;
        match &*word.to_ascii_lowercase() {
            "checkpoint" => return Some(self.attempt.checkpoint(rest)),
            "progress" => {
                let (done, total) = rest.trim().split_once(' ')?;
                self.attempt.progress(done.parse().ok()?, total.trim().parse().ok()?);
            }
            "output" => rest.split_once('=').map(|(name, value)| self.attempt.output(name.trim(), value))?,
            _ => return None,
        }
        Some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::storage::Output;

    fn attempt() -> Attempt {
        Attempt::new(Default::default(), Output::new(None), Arc::default(), None)
    }

    #[test]
    fn reports_are_read_however_they_are_written_and_cut() {
        let attempt = attempt();
        let mut reader = ReportReader::of_file(&attempt);
        "\u{feff}Checkpoint row 7\r\n\n  progress 3  10 \noutput a=b=c"
            .as_bytes()
            .chunks(3)
            .for_each(|part| reader.read(part));
        reader.finish().unwrap();
        let progress = attempt.take_progress().unwrap();
        assert_eq!((&*progress.checkpoint, progress.done, progress.total), ("row 7", 3, 10));
        assert_eq!(attempt.outputs(), [("a".into(), "b=c".into())].into());
    }

    #[test]
    fn an_output_may_be_set_again_and_again_but_too_many_are_not_held() {
        let attempt = attempt();
        (0..=OUTPUT_BYTES).for_each(|number| attempt.output("last", number));
        assert_eq!(attempt.outputs()["last"], OUTPUT_BYTES.to_string());
        (0..OUTPUT_BYTES).for_each(|number| attempt.output(format!("o{number}"), number));
        let held: usize = attempt.outputs().iter().map(|(name, value)| quoron_common::output_size(name, value)).sum();
        assert!(held > OUTPUT_BYTES && held < OUTPUT_BYTES + 20, "{held}");
    }

    #[test]
    fn another_line_is_a_fault_in_the_file_and_output_in_a_reply() {
        let (attempt, lines) = (attempt(), b"progress is good\n\xff\ncheckpoint 1\n");
        let mut file = ReportReader::of_file(&attempt);
        file.read(lines);
        assert!(file.finish().unwrap_err().to_string().contains("has the line \"progress is good\""));
        let mut reply = ReportReader::of_reply(&attempt);
        reply.read(lines);
        reply.finish().unwrap();
        assert_eq!(attempt.read_tail(0).data, b"progress is good\n\xff\n");
    }
}
