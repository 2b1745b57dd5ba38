//! Reads an `envFile`: `NAME=value` lines, with comments, `export` and quotes. Nothing is expanded.

pub fn parse(text: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let line = rest.lines().next().unwrap_or_default();
        let mut consumed = line.len();
        if let Some((name, value)) =
            line.split_once('=').filter(|(name, _)| !name.trim_start().starts_with('#'))
        {
            let start = line.len() - value.trim_start().len();
            let (value, length) =
                quoted(&rest[start..]).unwrap_or_else(|| (without_comment(value).to_owned(), 0));
            consumed = consumed.max(start + length);
            variables.push((name.trim().trim_start_matches("export ").trim().to_owned(), value));
        }
        rest = rest[consumed..].split_once('\n').map_or("", |(_, next)| next);
    }
    variables
}

fn without_comment(value: &str) -> &str {
    value.split(" #").next().unwrap_or_default().trim()
}

/// The quoted value that `text` starts with, which may span lines, and its length there.
fn quoted(text: &str) -> Option<(String, usize)> {
    let mut characters = text.char_indices();
    let quote = characters
        .next()
        .map(|(_, first)| first)
        .filter(|first| matches!(first, '"' | '\'' | '`'))?;
    let mut value = String::new();
    loop {
        match characters.next()? {
            (position, character) if character == quote => return Some((value, position + 1)),
            (_, '\r') => {}
            (_, '\\') if quote == '"' => match characters.next()?.1 {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            (_, character) => value.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_exports_quotes_and_crlf() {
        let text = "# a=b\r\nexport A = one # why\r\nB=\"x\\n\\\"y\" # z\r\nC='$D #1\r\nnext'\r\n\r\nE=a#b=c\nF=";
        let expected =
            [("A", "one"), ("B", "x\n\"y"), ("C", "$D #1\nnext"), ("E", "a#b=c"), ("F", "")];
        assert_eq!(
            super::parse(text),
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }
}
