//! Prints commands' output, escaping control characters in text from servers, files and code.

use std::io::{IsTerminal, Write};

use crate::base::problem::Problem;
use crate::base::secrets::redact;
use crate::base::text::{escape_controls, escape_controls_in_lines};

/// Writes `text`, and returns whether that worked. A closed pipe, as after `| head`, is no error.
fn write(mut stream: impl Write, text: &str) -> bool {
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).is_ok()
}

pub fn line(text: impl AsRef<str>) {
    line_if_read(text);
}

/// Prints a line, and returns whether anybody is still reading stdout.
pub fn line_if_read(text: impl AsRef<str>) -> bool {
    write(std::io::stdout(), &format!("{}\n", escape_controls_in_lines(&redact(text.as_ref()))))
}

/// Prints rows in aligned columns. With no rows, it does not print the header either.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows = rows.map(|row| row.map(|cell| escape_controls(&cell).into_owned()));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        line(cells.collect::<String>().trim_end());
    }
}

pub fn json(data: &impl serde::Serialize) {
    line(serde_json::to_string_pretty(data).expect("our own types serialize"));
}

pub fn remark(text: impl AsRef<str>) {
    write(std::io::stderr(), &format!("{}\n", escape_controls_in_lines(&redact(text.as_ref()))));
}

pub fn error(problem: &Problem) {
    remark(format!("error: {}", problem.for_the_user()));
}

/// Passes on what code printed: unchanged to a pipe or a file, and with control characters escaped
/// to a terminal.
pub fn relay(stream: impl Write + IsTerminal, text: &str) {
    let text = if stream.is_terminal() { escape_controls_in_lines(text) } else { text.into() };
    write(stream, &text);
}
