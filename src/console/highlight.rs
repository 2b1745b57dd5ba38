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
            pieces.push((&code[end..found.start()], class, found.as_str()));
            end = found.end();
        }
    }
    html! { pre.python { @for (before, class, token) in pieces { (before) span.(class) { (token) } } (code[end..]) } }
}
