//! Shows slow steps on stderr: a live line on a terminal, and only downloads elsewhere.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::printer;
use crate::request::{Origin, Progress, Step};
use crate::text::escape_controls;

pub struct StepDisplay(ProgressBar);

impl StepDisplay {
    pub fn new() -> Self {
        Self(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }

    /// An origin whose progress is on display until it is dropped.
    pub fn origin() -> Origin {
        let display = Self::new();
        Origin { progress: Progress::new(move |step| display.show(&step)), ..Origin::background() }
    }

    pub fn show(&self, step: &Step) {
        let (bar, message) = (&self.0, escape_controls(&step.message).into_owned());
        if !std::io::stderr().is_terminal() {
            if step.bytes.is_some() && bar.message() != message {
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
            ProgressStyle::with_template(template)
                .expect("the template is ours")
                .progress_chars("=> "),
        );
        bar.set_message(message);
        bar.enable_steady_tick(Duration::from_millis(100));
    }
}
