//! Finds the shape of a tool result's `.data` as Python sees it. Keep it in step with
//! `guest/results.py`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Shape;
use super::reading::Reader;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block {
    text: Option<String>,
    resource: Option<Box<Block>>,
}

/// Returns the shape of a result's `.data`, or `None` if the result reveals none, as when it has no
/// text.
pub fn shape_of_data(result: &[u8], reader: &Reader) -> Option<Shape> {
    let envelope: Envelope = serde_json::from_slice(result).ok()?;
    if let Some(structured) = envelope.structured_content {
        return Some(reader.read(&[structured]));
    }
    let blocks: Vec<Block> = serde_json::from_str(envelope.content?.get()).ok()?;
    let mut texts: Vec<_> = blocks.iter().filter_map(|block| block.text.as_deref()).collect();
    if texts.is_empty() {
        texts.extend(blocks.iter().filter_map(|block| block.resource.as_ref()?.text.as_deref()));
    }
    let joined = (texts.len() > 1).then(|| texts.join("\n"));
    if let Ok(value) = serde_json::from_str(joined.as_deref().or(texts.first().copied())?) {
        return Some(reader.read(&[value]));
    }
    let values: Result<Vec<&RawValue>, _> =
        texts.iter().map(|it| serde_json::from_str(it)).collect();
    match values {
        Ok(values) => Some(Shape::list_of(reader.read(&values))),
        Err(_) if texts.iter().any(|text| may_be_pythons_json(text)) => None,
        Err(_) => Some(Shape::scalar("str")),
    }
}

/// Whether `text` may be JSON with `NaN` or `Infinity`, which Python parses and `serde_json`
/// rejects.
fn may_be_pythons_json(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{']) && (text.contains("NaN") || text.contains("Infinity"))
}
