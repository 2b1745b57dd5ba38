//! The media types that an operation can respond with, and which of them a request asks for.

use indexmap::IndexSet;

use super::document::Document;
use super::media::{self, Media};
use super::node::Node;

pub struct Accept {
    /// The `Accept` header for a call that does not choose a media type.
    pub usual: String,
    /// The media types that a call can choose from. It is empty unless a response offers several.
    pub choices: Vec<String>,
}

impl Accept {
    pub fn of<'a>(document: &'a Document<'a>, operation: &'a Node<'a>) -> Self {
        let responses = operation.get("responses");
        let is_success = |status: &str| status.starts_with('2');
        let has_success = responses.members().any(|(status, _)| is_success(status));
        let successes = responses
            .members()
            .filter(|(status, _)| is_success(status) || !has_success && *status == "default");
        let mut offers: Vec<Vec<&str>> = successes
            .filter_map(|(_, response)| document.resolve(response).ok())
            .map(|response| response.get("content").members().map(|(name, _)| name).collect())
            .collect();
        let own = operation.find("produces");
        let inherited = document.root.find("produces").filter(|_| own.is_none());
        offers
            .extend(own.or(inherited).map(|it| it.items().iter().filter_map(Node::text).collect()));
        for offer in &mut offers {
            offer.retain(|name| {
                name.contains('/') && name.bytes().all(|it| (b' '..=b'~').contains(&it))
            });
        }
        let mut usual: IndexSet<_> = offers.iter().flat_map(|offer| preferred(offer)).collect();
        // Accept any type as a fallback when `produces` is inherited, since a default for the whole
        // description is often wrong for its downloads.
        if usual.shift_remove("*/*") || inherited.is_some() && !usual.is_empty() {
            usual.extend(usual.is_empty().then_some(media::JSON));
            usual.insert("*/*;q=0.5");
        }
        usual.extend(usual.is_empty().then_some("*/*"));
        let has_choices = offers.iter().any(|offer| offer.len() > 1);
        let choices: IndexSet<_> = offers.into_iter().flatten().filter(|_| has_choices).collect();
        Self {
            usual: Vec::from_iter(usual).join(", "),
            choices: choices.into_iter().map(str::to_owned).collect(),
        }
    }
}

/// Returns only the best JSON type if one is offered, and otherwise all types. The tool's signature
/// describes the JSON, and many servers ignore `q` weights.
fn preferred<'a>(offer: &[&'a str]) -> Vec<&'a str> {
    let json = offer.iter().filter(|name| Media::of(name).is_json() && !name.contains('*'));
    json.min_by_key(|name| Media::of(name)).map_or_else(|| offer.to_vec(), |name| vec![name])
}
