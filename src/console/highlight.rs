//! Highlights Python syntax. A misread token only gets the wrong colour, since all text is escaped
//! in the same way.

use std::sync::LazyLock;

use maud::{Markup, html};
use regex::Regex;

use super::parts::shown_in_lines;

const CLASSES: [&str; 4] = ["comment", "string", "keyword", "number"];
const TOKENS: &str = r#"(?x)
    (?<comment> \#.* )
  | (?<string> (?:\b[rbfuRBFU]{1,2})?
        (?: """(?s:.*?)""" | '''(?s:.*?)''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' ) )
  | \b (?<keyword> False|None|True|and|as|assert|async|await|break|class|continue|def|del|elif|else
        |except|finally|for|from|global|if|import|in|is|lambda|nonlocal|not|or|pass|raise|return
        |try|while|with|yield ) \b
  | \b (?<number> \d[\w.]* )
"#;

pub fn python(code: &str) -> Markup {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(TOKENS).expect("the pattern is ours"));
    let code = shown_in_lines(code.trim_end());
    let (mut pieces, mut end) = (Vec::new(), 0);
    for token in PATTERN.captures_iter(&code) {
        if let Some((class, found)) = CLASSES.iter().find_map(|it| Some((*it, token.name(it)?))) {
            pieces.extend([(None, &code[end..found.start()]), (Some(class), found.as_str())]);
            end = found.end();
        }
    }
    pieces.push((None, &code[end..]));
    // Each line is an element, which the style sheet numbers.
    let mut lines = vec![Vec::new()];
    for (class, text) in pieces {
        for part in text.split_inclusive('\n') {
            lines.last_mut().into_iter().for_each(|line| line.push((class, part)));
            lines.extend(part.ends_with('\n').then(Vec::new));
        }
    }
    html! {
        pre.python { @for line in lines { span.line { @for (class, part) in line {
            @if let Some(class) = class { span.(class) { (part) } } @else { (part) }
        } } } }
    }
}
