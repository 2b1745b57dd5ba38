//! A workflow's parameters, and the check of arguments against them.

use std::fmt;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value, json};

use crate::base::problem::{Problem, Result};
use crate::base::{json, text};

const ARGUMENT_BYTES: usize = 1 << 20;

pub type Arguments = Map<String, Value>;

/// The types that a parameter can have. `guest/workflows/signature.py` reads them from the source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Any,
    None,
    Str,
    Int,
    Float,
    Bool,
    Date,
    List(Box<Type>),
    Dict(Box<Type>),
    Literal(Vec<Value>),
    Union(Vec<Type>),
}

impl Type {
    fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Any, _)
            | (Self::None, Value::Null)
            | (Self::Str, Value::String(_))
            | (Self::Float, Value::Number(_))
            | (Self::Bool, Value::Bool(_)) => true,
            (Self::Int, Value::Number(number)) => !number.as_str().contains(['.', 'e', 'E']),
            (Self::Date, Value::String(text)) => {
                text.parse::<Date>().is_ok_and(|date| date.year() > 0 && date.to_string() == *text)
            }
            (Self::List(item), Value::Array(items)) => items.iter().all(|it| item.admits(it)),
            (Self::Dict(item), Value::Object(items)) => items.values().all(|it| item.admits(it)),
            (Self::Literal(choices), _) => choices.contains(value),
            (Self::Union(members), _) => members.iter().any(|member| member.admits(value)),
            _ => false,
        }
    }

    /// Reads a value as a person types it: text as it is, and anything else much like JSON.
    fn read(&self, typed: &str) -> Option<Value> {
        let word = typed.trim();
        let value = match self {
            Self::Str => typed.into(),
            Self::Date => word.into(),
            Self::Int => word.parse::<i64>().map(Value::from).or_else(|_| word.parse()).ok()?,
            Self::Float => Number::from_f64(word.parse().ok()?)?.into(),
            Self::Bool => match word.to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => true.into(),
                "false" | "no" | "off" | "0" => false.into(),
                _ => return None,
            },
            Self::None => ["None", "null"].contains(&word).then_some(Value::Null)?,
            Self::Literal(choices) => choices.iter().find(|it| as_typed(it) == typed)?.clone(),
            Self::Union(members) => members.iter().find_map(|member| member.read(typed))?,
            Self::List(_) | Self::Dict(_) => word.parse().ok()?,
            Self::Any => word.parse().unwrap_or_else(|_| typed.into()),
        };
        self.admits(&value).then_some(value)
    }

    /// Returns all the values of a type that has only a few, as they are typed.
    pub fn choices(&self) -> Option<Vec<String>> {
        match self {
            Self::Bool => Some(vec!["true".to_owned(), "false".to_owned()]),
            Self::Literal(choices) => Some(choices.iter().map(as_typed).collect()),
            _ => None,
        }
    }

    fn schema(&self) -> Value {
        match self {
            Self::Any => json!({}),
            Self::None => json!({"type": "null"}),
            Self::Str => json!({"type": "string"}),
            Self::Int => json!({"type": "integer"}),
            Self::Float => json!({"type": "number"}),
            Self::Bool => json!({"type": "boolean"}),
            Self::Date => json!({"type": "string", "format": "date"}),
            Self::List(item) => json!({"type": "array", "items": item.schema()}),
            Self::Dict(item) => json!({"type": "object", "additionalProperties": item.schema()}),
            Self::Literal(choices) if choices.iter().all(Value::is_string) => {
                json!({"type": "string", "enum": choices})
            }
            Self::Literal(choices) => json!({"enum": choices}),
            Self::Union(members) => {
                json!({"anyOf": Vec::from_iter(members.iter().map(Self::schema))})
            }
        }
    }
}

/// Returns the text that a person would type for `value`.
fn as_typed(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => formatter.write_str("Any"),
            Self::None => formatter.write_str("None"),
            Self::Str => formatter.write_str("str"),
            Self::Int => formatter.write_str("int"),
            Self::Float => formatter.write_str("float"),
            Self::Bool => formatter.write_str("bool"),
            Self::Date => formatter.write_str("date"),
            Self::List(item) => write!(formatter, "list[{item}]"),
            Self::Dict(item) => write!(formatter, "dict[str, {item}]"),
            Self::Literal(choices) => write!(formatter, "Literal[{}]", joined(choices, ", ")),
            Self::Union(members) => formatter.write_str(&joined(members, " | ")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    /// The default's source. A parameter without one is required.
    pub default: Option<String>,
    /// The default's value, if it is a literal that JSON can hold.
    default_value: Option<Value>,
}

impl Parameter {
    /// Returns the text that a person would type to give this parameter its value in `arguments`.
    pub fn typed_in(&self, arguments: &Arguments) -> String {
        arguments.get(&self.name).map(as_typed).unwrap_or_default()
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.name, self.kind)?;
        self.default.iter().try_for_each(|default| write!(formatter, " = {default}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub description: String,
    pub parameters: Vec<Parameter>,
    /// The source of the result's annotation.
    returns: Option<String>,
}

impl Signature {
    /// Returns the first line of the description.
    pub fn summary(&self) -> &str {
        self.description.lines().next().unwrap_or_default()
    }

    pub fn parameter_list(&self) -> String {
        joined(&self.parameters, ", ")
    }

    /// Returns the call by which code runs the workflow `name`, with its types.
    pub fn as_called_from_code(&self, name: &str) -> String {
        let parameters = String::from_iter(self.parameters.iter().map(|it| format!(", {it}")));
        let returns = String::from_iter(self.returns.iter().map(|it| format!(" -> {it}")));
        format!("await runtime.run_workflow({name:?}{parameters}){returns}")
    }

    pub fn input_schema(&self) -> Value {
        let property = |parameter: &Parameter| {
            let mut schema = parameter.kind.schema();
            if let Some(default) = &parameter.default_value {
                schema["default"] = default.clone();
            }
            (parameter.name.clone(), schema)
        };
        json!({
            "type": "object",
            "properties": Map::from_iter(self.parameters.iter().map(property)),
            "required": Vec::from_iter(self.required().map(|parameter| &parameter.name)),
            "additionalProperties": false,
        })
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.default.is_none())
    }

    fn refusal(&self, cause: String) -> Problem {
        Problem::new(cause).hint(match self.parameters.is_empty() {
            true => "it takes no arguments".to_owned(),
            false => format!("it takes {}", self.parameter_list()),
        })
    }

    fn parameter(&self, name: &str) -> Result<&Parameter> {
        let unknown = || self.refusal(format!("it has no parameter {:?}", text::shorten(name, 80)));
        self.parameters.iter().find(|parameter| parameter.name == name).ok_or_else(unknown)
    }

    fn mismatch(&self, Parameter { name, kind, .. }: &Parameter, value: &Value) -> Problem {
        let form = match kind {
            Type::Date => ", written like 2026-10-31",
            Type::List(_) | Type::Dict(_) => ", written as JSON",
            _ => "",
        };
        let value = value.to_string();
        self.refusal(format!("{name} must be {kind}{form}, and not {}", text::shorten(&value, 80)))
    }

    pub fn check(&self, arguments: &Arguments) -> Result<()> {
        if json::encode(arguments).len() > ARGUMENT_BYTES {
            let limit = text::byte_size(ARGUMENT_BYTES as u64);
            return Err(Problem::new(format!("the arguments are over the limit of {limit}")));
        }
        for (name, value) in arguments {
            let parameter = self.parameter(name)?;
            if !parameter.kind.admits(value) {
                return Err(self.mismatch(parameter, value));
            }
        }
        let missing = self.required().map(|it| &it.name).filter(|it| !arguments.contains_key(*it));
        match joined(missing, ", ") {
            missing if missing.is_empty() => Ok(()),
            missing => Err(self.refusal(format!("it needs a value for {missing}"))),
        }
    }

    /// Reads arguments that a person has typed, each as a name and a text.
    pub fn read<'a>(
        &self,
        typed: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Arguments> {
        let mut arguments = Arguments::new();
        for (name, typed) in typed {
            let parameter = self.parameter(name)?;
            let value = parameter.kind.read(typed);
            let value = value.ok_or_else(|| self.mismatch(parameter, &typed.into()))?;
            if arguments.insert(name.to_owned(), value).is_some() {
                return Err(self.refusal(format!("{name} is given twice")));
            }
        }
        self.check(&arguments).map(|()| arguments)
    }

    /// Reads arguments from a command line, where each is `NAME=VALUE`.
    pub fn read_assignments(&self, words: &[String]) -> Result<Arguments> {
        let refusal =
            |word| self.refusal(format!("{:?} is not NAME=VALUE", text::shorten(word, 80)));
        let pairs = words.iter().map(|word| word.split_once('=').ok_or_else(|| refusal(word)));
        self.read(pairs.collect::<Result<Vec<_>>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_text_becomes_a_value_of_the_parameters_type_or_nothing() {
        let optional_int = || Type::Union(vec![Type::Int, Type::None]);
        let cases = [
            (Type::Str, " 007 ", Some(json!(" 007 "))),
            (Type::Int, "007", Some(json!(7))),
            (Type::Int, "1.5", None),
            (Type::Int, "true", None),
            (Type::Float, "2.5", Some(json!(2.5))),
            (Type::Float, "nan", None),
            (Type::Bool, "No", Some(json!(false))),
            (Type::Date, "2026-10-31", Some(json!("2026-10-31"))),
            (Type::Date, "2026-02-30", None),
            (Type::Date, "2026-10-31T08:00", None),
            (optional_int(), "None", Some(Value::Null)),
            (Type::List(optional_int().into()), "[1, null]", Some(json!([1, null]))),
            (Type::List(Type::Int.into()), "[\"1\"]", None),
            (Type::Literal(vec![json!("a"), json!(2)]), "2", Some(json!(2))),
            (Type::Literal(vec![json!("a")]), "b", None),
            (Type::Any, "2026-10", Some(json!("2026-10"))),
        ];
        for (kind, typed, expected) in cases {
            assert_eq!(kind.read(typed), expected, "{typed:?} as {kind}");
        }
    }
}
