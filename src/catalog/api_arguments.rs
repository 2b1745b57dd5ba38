//! Corrects the arguments of a call to an HTTP API, such as a float given for an integer, and notes
//! likely mistakes. It runs before a plan records the call, so a review shows what is sent.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Number, Value};

use crate::base::problem::{During, Problem, Result};
use crate::base::{alias, text};
use crate::upstream::tools::Tool;
use crate::upstream::tools::schema::{Walk, omits_null, variants};

/// From this magnitude on, a float cannot represent every integer.
const LEAST_INEXACT: f64 = (1u64 << 53) as f64;
const MOST_NOTES: usize = 3;

/// Corrects `arguments` in place, and returns notes on likely mistakes. Call it before the nulls
/// that the schema does not allow are removed, since it warns about them.
pub fn review(
    tool: &Tool,
    arguments: &mut IndexMap<String, Cow<'_, RawValue>>,
) -> Result<Vec<String>> {
    let may_need_it = |json: &RawValue| {
        let json = json.get();
        json.starts_with(['{', '[']) || !json.starts_with('"') && json.contains(['.', 'e', 'E'])
    };
    if !arguments.values().any(|json| may_need_it(json)) {
        return Ok(Vec::new());
    }
    let root = &tool.parsed()["inputSchema"];
    let mut review = Review {
        tool: &tool.alias,
        root,
        notes: IndexMap::new(),
        is_in_body: false,
        has_changed: false,
    };
    for (name, json) in arguments.iter_mut().filter(|(_, json)| may_need_it(json)) {
        let mut value = serde_json::from_str(json.get()).during("the call is malformed")?;
        review.is_in_body = root["properties"][name].get("x-body").is_some();
        review.visit(&mut value, &[&root["properties"][name]], name)?;
        if std::mem::take(&mut review.has_changed) {
            *json = Cow::Owned(to_raw_value(&value).during("the call is malformed")?);
        }
    }
    Ok(review.notes.into_values().collect())
}

struct Review<'a> {
    tool: &'a str,
    root: &'a Value,
    /// The notes so far, keyed by field name, so that a mistake in every row of a list gets one
    /// note.
    notes: IndexMap<String, String>,
    is_in_body: bool,
    has_changed: bool,
}

impl<'a> Review<'a> {
    fn visit(&mut self, value: &mut Value, schemas: &[&'a Value], place: &str) -> Result<()> {
        let kinds = self.kinds(schemas);
        match value {
            Value::Number(number) if number.as_str().contains(['.', 'e', 'E']) => {
                self.visit_float(number, &kinds, place)?;
            }
            Value::Array(items) => {
                let schemas: Vec<_> = kinds.iter().filter_map(|kind| kind.get("items")).collect();
                for (index, item) in items.iter_mut().enumerate().filter(|_| !schemas.is_empty()) {
                    self.visit(item, &schemas, &format!("{place}[{index}]"))?;
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    self.visit_member(name, member, &kinds, place)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_float(&mut self, number: &mut Number, kinds: &[&Value], place: &str) -> Result<()> {
        let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0) else { return Ok(()) };
        let is_exact = whole.abs() < LEAST_INEXACT;
        let wants_digits = if allows(kinds, "number") {
            // A URL holds text, in which an ID of `5.0` is not `5`. An `enum` has its own spelling.
            !self.is_in_body && is_exact && kinds.iter().all(|kind| kind.get("enum").is_none())
        } else {
            allows(kinds, "integer")
        };
        if wants_digits && !is_exact {
            let cause = format!(
                "`{place}` is the float {number}, which may have lost digits; nothing was sent"
            );
            return Err(
                Problem::new(cause).hint("pass an int; in pandas, read IDs with dtype='Int64'")
            );
        }
        if wants_digits {
            (*number, self.has_changed) = ((whole as i64).into(), true);
        } else if allows(kinds, "string")
            && !allows(kinds, "number")
            && self.notes.len() < MOST_NOTES
        {
            let note = format!(
                "`{place}` is the float {number}, where {} wants text. If it is an ID, pass '{whole}'.",
                self.tool
            );
            self.notes.entry(place.replace(char::is_numeric, "")).or_insert(note);
        }
        Ok(())
    }

    fn visit_member(
        &mut self,
        name: &str,
        value: &mut Value,
        kinds: &[&'a Value],
        place: &str,
    ) -> Result<()> {
        let place = format!("{place}['{}']", text::shorten(name, 100));
        let declared = kinds
            .iter()
            .filter_map(|kind| kind["properties"].get(name).or(kind.get("additionalProperties")));
        let declared: Vec<_> = declared.collect();
        let wants_a_note = self.notes.len() < MOST_NOTES && !self.notes.contains_key(name);
        let note = match &declared[..] {
            _ if !wants_a_note => None,
            _ if value.is_null() && kinds.iter().any(|kind| kind["x-body"] == "form") => {
                Some(format!(
                    "`{place}` is None, which a form cannot hold, so it is left out and clears nothing."
                ))
            }
            [] => self.on_unknown_field(name, kinds, &place),
            _ if value.is_null() => self.on_null(name, kinds, &place),
            _ => None,
        };
        self.notes.extend(note.map(|note| (name.to_owned(), note)));
        if declared.is_empty() { Ok(()) } else { self.visit(value, &declared, &place) }
    }

    /// Returns a note about a field that the schema does not declare. Most servers ignore such a
    /// field and report success, which would hide the mistake.
    fn on_unknown_field(&self, name: &str, kinds: &[&Value], place: &str) -> Option<String> {
        let is_free_form = |kind: &&Value| {
            let may_be_an_object = kind.get("type").is_none() || allows(&[kind], "object");
            may_be_an_object && kind.get("properties").is_none() && variants(kind).next().is_none()
        };
        let objects = kinds.iter().filter_map(|kind| kind["properties"].as_object());
        let known: Vec<_> = objects.flat_map(|fields| fields.keys().map(String::as_str)).collect();
        let only_adds_rules = kinds.first().is_some_and(|it| it.get("properties").is_some());
        if known.is_empty() || !only_adds_rules && kinds.iter().any(is_free_form) {
            return None;
        }
        let suggestion = alias::suggest(name, known.into_iter()).map(|it| format!("; {it}"));
        Some(format!(
            "`{place}` is not a field of {}, so the server may ignore it{}",
            self.tool,
            suggestion.unwrap_or(".".to_owned())
        ))
    }

    fn on_null(&self, name: &str, kinds: &[&'a Value], place: &str) -> Option<String> {
        let fields = Walk::of(self.root).fields(kinds.first()?);
        let field = fields.iter().find(|field| field.name == name)?;
        omits_null(self.root, field).then(|| {
            format!(
                "`{place}` is None, which {} does not take, so it is left out and clears nothing.",
                self.tool
            )
        })
    }

    /// Returns the resolved `schemas`, together with every alternative of their unions.
    fn kinds(&self, schemas: &[&'a Value]) -> Vec<&'a Value> {
        let mut walk = Walk::of(self.root);
        let (mut kinds, mut next) = (schemas.to_vec(), 0);
        while next < kinds.len() {
            let kind = walk.resolve(kinds[next]);
            kinds[next] = kind;
            kinds.extend(variants(kind).filter(|_| walk.step()));
            next += 1;
        }
        kinds
    }
}

fn allows(kinds: &[&Value], name: &str) -> bool {
    let lists =
        |kind: &Value| kind["type"].as_array().is_some_and(|it| it.iter().any(|it| it == name));
    kinds.iter().any(|kind| kind["type"] == name || lists(kind))
}
