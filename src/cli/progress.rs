//! Shows slow steps on stderr: a live line on a terminal, and only the slowest elsewhere.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::printer;
use crate::base::request::{Origin, Progress, Step};
use crate::base::text::escape_controls;

/// A progress line on stderr, which is cleared when this value is dropped.
pub struct StepDisplay(ProgressBar);

impl Drop for StepDisplay {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl StepDisplay {
    pub fn new() -> Self {
        Self(ProgressBar::no_length())
    }

    /// Returns an [`Origin`] whose progress reports appear on this display.
    pub fn origin(&self) -> Origin {
        let bar = self.0.clone();
        Origin { progress: Progress::new(move |step| show(&bar, &step)), ..Origin::background() }
    }

    pub fn show(&self, step: &Step) {
        show(&self.0, step);
    }
}

fn show(bar: &ProgressBar, step: &Step) {
    if bar.is_finished() {
        return;
    }
    let message = escape_controls(&step.message).into_owned();
    if !std::io::stderr().is_terminal() {
        if step.is_slow && bar.message() != message {
            printer::remark(&message);
            bar.set_message(message);
        }
        return;
    }
    let template = match step.bytes {
        Some((done, total)) if total > 0 => {
            bar.set_length(total);
            bar.set_position(done);
            "{msg} [{bar:30}] {bytes}/{total_bytes}"
        }
        _ => "{spinner} {wide_msg}",
    };
    bar.set_style(
        ProgressStyle::with_template(template).expect("the template is ours").progress_chars("=> "),
    );
    bar.set_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
}
