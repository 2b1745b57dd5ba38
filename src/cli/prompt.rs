//! Asks the user questions at the terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use serde_json::{Map, Value, json};

use super::printer;
use crate::base::problem::{During, Result};
use crate::base::request::asking::Question;
use crate::base::sync;
use crate::base::text::{escape_controls, escape_controls_in_lines};
use crate::os::stdio;

/// Asks a run's question at the terminal. Without one, the question is dropped, which tells the run
/// that nobody can be asked.
pub fn ask(question: Question) {
    // The answer is read from the terminal itself, because stdin may have supplied the code.
    if io::stderr().is_terminal()
        && let Ok(answer) = stdio::terminal().and_then(|terminal| fill_in(terminal, &question))
    {
        let _ = question.reply.send(answer);
    }
}

/// Asks a yes-or-no question on stdin. Any answer other than yes counts as no.
pub async fn agrees(question: &str) -> Result<bool> {
    printer::relay(io::stderr(), &format!("{question} [y/N] "));
    let line = sync::blocking(|| io::stdin().lines().next().transpose()).await?;
    let line = line.during("cannot read the answer")?.unwrap_or_default();
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn fill_in((keyboard, mut terminal): (File, File), question: &Question) -> io::Result<Value> {
    writeln!(terminal, "{}", escape_controls_in_lines(&question.message))?;
    let (mut content, mut lines) = (Map::new(), BufReader::new(keyboard).lines());
    for (name, field) in question.schema["properties"].as_object().into_iter().flatten() {
        let choices: Vec<_> =
            field["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let offer =
            if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(", ")) };
        write!(terminal, "{}: ", escape_controls(&format!("{name}{offer}")))?;
        let Some(line) = lines.next().transpose()? else { return Ok(json!({"action": "cancel"})) };
        let value = match line.trim() {
            "" => continue,
            "y" | "yes" if choices.contains(&"allow") => "allow".into(),
            text if field["type"] == "string" => text.into(),
            text => text.parse().unwrap_or_else(|_| Value::from(text)),
        };
        content.insert(name.clone(), value);
    }
    Ok(if content.is_empty() {
        json!({"action": "decline"})
    } else {
        json!({"action": "accept", "content": content})
    })
}
