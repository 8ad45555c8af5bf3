//! Colour and progress bars. A pipe or a file gets neither.

use std::{io, sync::LazyLock, time::Duration};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It heeds `NO_COLOR` and `TERM=dumb` too.
static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| AutoStream::choice(&io::stdout()) != ColorChoice::Never);
const STEPS: u64 = 1000;

/// Colours each cell of a table that is a state.
pub fn colour(text: String) -> String {
    if !*HAS_COLOUR {
        return text;
    }
    let paint = |cell: &str| {
        let style: Style = match cell.trim() {
            "SUCCEEDED" | "READY" | "LEADER" => AnsiColor::Green,
            "FAILED" | "TIMED_OUT" | "EXPIRED" | "LOST" | "UNREACHABLE" | "UNHEALTHY" => AnsiColor::Red,
            "WAITING" | "DRAINING" | "SET_ASIDE" | "CANDIDATE" | "Warning:" | "Notice:" => AnsiColor::Yellow,
            "RUNNING" | "LEARNER" => AnsiColor::Cyan,
            _ => return cell.to_owned(),
        }
        .on_default();
        format!("{style}{cell}{style:#}")
    };
    text.lines().map(|line| line.split("  ").map(paint).collect::<Vec<_>>().join("  ") + "\n").collect()
}

/// On standard error. It goes when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed:>3} {wide_msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    pub fn show(&self, fraction: f64, message: &str) {
        self.0.set_position((fraction * STEPS as f64) as u64);
        self.0.set_message(crate::output::plain(message));
    }
}
