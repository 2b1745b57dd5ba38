//! Serializes a parameter's value for a path, a query, a header or a form, in OpenAPI's styles.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A function that escapes each name and value, but not the separators between them.
pub type Escape = fn(&str) -> String;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    /// Joins the items of a list with this separator.
    Joined(char),
    /// Writes a separate `name=value` pair for each item of a list or member of an object.
    Exploded,
    /// Writes `name[key]=value` for each member, at any depth.
    Deep,
    Label {
        explodes: bool,
    },
    Matrix {
        explodes: bool,
    },
    Json,
}

impl Style {
    /// Returns the style for OpenAPI 3's `style` and `explode`, or `None` if it is unknown.
    pub fn named(style: &str, explode: Option<bool>) -> Option<Self> {
        let explodes = explode.unwrap_or(style == "form");
        Some(match style {
            "deepObject" => Self::Deep,
            "label" => Self::Label { explodes },
            "matrix" => Self::Matrix { explodes },
            "form" | "simple" | "spaceDelimited" | "pipeDelimited" if explodes => Self::Exploded,
            "form" | "simple" => Self::Joined(','),
            "spaceDelimited" => Self::Joined(' '),
            "pipeDelimited" => Self::Joined('|'),
            _ => return None,
        })
    }

    /// Returns the style for Swagger 2's `collectionFormat`, or `None` if it is unknown.
    pub fn of_collection(format: &str) -> Option<Self> {
        Some(match format {
            "multi" => Self::Exploded,
            "csv" => Self::Joined(','),
            "ssv" => Self::Joined(' '),
            "tsv" => Self::Joined('\t'),
            "pipes" => Self::Joined('|'),
            _ => return None,
        })
    }

    /// Serializes `value` as the name and value pairs of a query, a form or a cookie.
    pub fn pairs(self, name: &str, value: &Value, escape: Escape) -> Vec<(String, String)> {
        let pair = |name: &str, value| (escape(name), escape(&plain(value)));
        match (self, value) {
            (_, Value::Null) => Vec::new(),
            (Self::Exploded, Value::Array(items)) => {
                items.iter().map(|it| pair(name, it)).collect()
            }
            (Self::Exploded, Value::Object(members)) => members
                .iter()
                .filter(|(_, it)| !it.is_null())
                .map(|(key, it)| pair(key, it))
                .collect(),
            (Self::Deep, Value::Object(members)) => {
                let pairs = |(key, it)| self.pairs(&format!("{name}[{key}]"), it, escape);
                members.iter().flat_map(pairs).collect()
            }
            (Self::Deep, Value::Array(items)) => {
                let pairs = |(index, it)| self.pairs(&format!("{name}[{index}]"), it, escape);
                items.iter().enumerate().flat_map(pairs).collect()
            }
            (Self::Joined(_), Value::Array(items)) if items.is_empty() => Vec::new(),
            _ => vec![(escape(name), self.text(name, value, escape))],
        }
    }

    /// Serializes `value` as one string, for a path or a header.
    pub fn text(self, name: &str, value: &Value, escape: Escape) -> String {
        let joined = |mark: &str, explodes: bool| {
            let word = |value| escape(&plain(value));
            let words: Vec<_> = match value {
                Value::Array(items) => items.iter().map(word).collect(),
                Value::Object(members) => {
                    let between = if explodes { "=" } else { mark };
                    members.iter().map(|(key, it)| escape(key) + between + &word(it)).collect()
                }
                scalar => vec![word(scalar)],
            };
            words.join(mark)
        };
        match self {
            Self::Json => escape(&value.to_string()),
            Self::Joined(',') | Self::Deep => joined(",", false),
            Self::Joined(mark) => joined(&escape(&mark.to_string()), false),
            Self::Exploded => joined(",", true),
            Self::Label { explodes } => {
                format!(".{}", joined(if explodes { "." } else { "," }, explodes))
            }
            Self::Matrix { explodes } => {
                let style = if explodes { Self::Exploded } else { Self::Joined(',') };
                let pairs = style.pairs(name, value, escape).into_iter();
                pairs.map(|(name, value)| format!(";{name}={value}")).collect()
            }
        }
    }
}

/// Returns a string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn join(pairs: impl IntoIterator<Item = (String, String)>, mark: &str) -> String {
    Vec::from_iter(pairs.into_iter().map(|(name, value)| format!("{name}={value}"))).join(mark)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn path_styles_spell_a_text_a_list_and_an_object() {
        let spellings = |style, explode| {
            let style = Style::named(style, Some(explode)).unwrap();
            [json!("a"), json!(["a", "b,"]), json!({"x": 1, "y": true})]
                .map(|value| style.text("n", &value, escape))
        };
        assert_eq!(spellings("simple", false), ["a", "a,b%2C", "x,1,y,true"]);
        assert_eq!(spellings("simple", true), ["a", "a,b%2C", "x=1,y=true"]);
        assert_eq!(spellings("label", false), [".a", ".a,b%2C", ".x,1,y,true"]);
        assert_eq!(spellings("label", true), [".a", ".a.b%2C", ".x=1.y=true"]);
        assert_eq!(spellings("matrix", false), [";n=a", ";n=a,b%2C", ";n=x,1,y,true"]);
        assert_eq!(spellings("matrix", true), [";n=a", ";n=a;n=b%2C", ";x=1;y=true"]);
    }
}
