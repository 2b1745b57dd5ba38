//! Keeps the end of a local server's stderr, and picks out the lines that say why it stopped.

use std::collections::VecDeque;

use crate::base::text;

/// How many lines of stderr are kept: enough to reach past a long stack trace to the message above
/// it.
const KEPT_LINES: usize = 200;
const SHOWN_LINES: usize = 6;
const SHOWN_CHARS: usize = 1000;

#[derive(Default)]
pub struct StderrTail(VecDeque<String>);

impl StderrTail {
    pub fn push(&mut self, line: &str) {
        if self.0.len() == KEPT_LINES {
            self.0.pop_front();
        }
        self.0.push_back(line.to_owned());
    }

    /// Returns the last lines of stderr, without the stack traces that Python and Node print around
    /// an error's message.
    pub fn gist(&self) -> Vec<&str> {
        let (mut gist, mut is_in_stack) = (Vec::new(), false);
        for line in &self.0 {
            let line = without_margin(line);
            let (words, is_indented) = (line.trim(), line.starts_with([' ', '\t']));
            if words.starts_with("File \"") || words.starts_with("at ") && is_indented {
                is_in_stack = true;
            } else if is_in_stack && (is_indented || words == "}") {
                // Skip the source lines under a stack frame, and the fields of Node's error object.
            } else if words.chars().all(|mark| mark == '^') && !words.is_empty() {
                // Node prints a location, a source line and then `^` under it, so drop the two
                // earlier lines too.
                gist.truncate(gist.len().saturating_sub(2));
            } else {
                is_in_stack = false;
                gist.extend(Some(words).filter(|words| !is_boilerplate(words)));
            }
        }
        gist.split_off(gist.len().saturating_sub(SHOWN_LINES))
    }

    /// Returns the npx cache folder that stderr mentions, if any. npx reuses a folder whose install
    /// was cut short, so the server keeps failing until the folder is deleted.
    pub fn broken_npx_folder(&self) -> Option<&str> {
        const NPX: &str = "/_npx/";
        self.0.iter().find_map(|line| {
            let npx = line.find(NPX)?;
            let before = line[..npx].rfind(['\'', '"', '(', ':']).map_or(0, |mark| mark + 1);
            let path = &line[before..npx];
            let start = npx - path.len() + path.find('/')?;
            let id = line[npx + NPX.len()..].bytes().take_while(u8::is_ascii_hexdigit).count();
            let folder = &line[start..npx + NPX.len() + id];
            (id > 0).then(|| folder.strip_prefix("//").unwrap_or(folder))
        })
    }
}

pub fn quoted(lines: impl Iterator<Item = impl AsRef<str>>) -> String {
    let lines = lines.map(|line| format!("\n  {}", text::shorten(line.as_ref(), SHOWN_CHARS)));
    match lines.collect::<String>() {
        lines if lines.is_empty() => lines,
        lines => format!("; its stderr ended with:{lines}"),
    }
}

/// Strips the margin that Python draws beside the tracebacks of an exception group.
fn without_margin(line: &str) -> &str {
    let marked =
        ["| ", "+ ", "+-", "|"].iter().find_map(|mark| line.trim_start().strip_prefix(mark));
    marked.unwrap_or(line)
}

fn is_boilerplate(words: &str) -> bool {
    const STARTS: [&str; 5] = [
        "Traceback (most",
        "Exception Group Traceback",
        "During handling of the above",
        "The above exception was",
        "Node.js v",
    ];
    words.chars().all(|mark| matches!(mark, '-' | '+' | ' ') || mark.is_ascii_digit())
        || STARTS.iter().any(|start| words.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(stderr: &str) -> StderrTail {
        let mut words = StderrTail::default();
        stderr.lines().for_each(|line| words.push(line));
        words
    }

    #[test]
    fn the_message_is_kept_and_the_stack_is_not() {
        let frames = "    at resolve (node:internal/modules/esm/resolve:854:10)\n".repeat(30);
        let folder = "/home/a b/.npm/_npx/a3241bba";
        let message = format!("Error [ERR_X]: Directory import '{folder}/node_modules/z' fails");
        let node = of(&format!(
            "node:internal/modules/run_main:123\n    triggerUncaughtException(\n    ^\n{message}\n\
             {frames}  code: 'ERR_X',\n  url: 'file://{folder}/z'\n}}\nNode.js v20.20.2"
        ));
        assert_eq!((node.gist(), node.broken_npx_folder()), (vec![&*message], Some(folder)));

        let python = of("starting\n  + Exception Group Traceback (most recent call last):\n  \
            |   File \"s.py\", line 3, in <module>\n  |     run()\n  |     ^^^^^\n  \
            | ExceptionGroup: unhandled (1 sub-exception)\n  +-+------- 1 -------\n    \
            | Traceback (most recent call last):\n    |   File \"s.py\", line 1, in run\n    \
            | KeyError: 'DB_URL'\n    +--------");
        let expected =
            ["starting", "ExceptionGroup: unhandled (1 sub-exception)", "KeyError: 'DB_URL'"];
        assert_eq!((python.gist(), python.broken_npx_folder()), (expected.into(), None));
    }
}
