//! The tools that a search covers, with their keyword index and their texts for the search model.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::Server;
use crate::base::problem::Problem;
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::catalog::embedding::{Corpus, Embedder, Key};
use crate::catalog::search::{Candidate, Index, LONGEST_QUERY};
use crate::config::discovery::Definition;
use crate::upstream::tools::{Tool, ToolSet};

pub struct Indexed {
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
    pub tools: Arc<ToolSet>,
}

/// A search index, and the tools that its document numbers stand for.
pub struct Searchable {
    servers: Vec<Indexed>,
    places: Vec<(usize, usize)>,
    index: Index,
    /// The document numbers for each tool fingerprint, to find the same tool on other servers.
    copies: HashMap<u64, Vec<usize>>,
    /// The cache key of each tool's embedding, computed only if there is a search model.
    keys: OnceLock<Vec<Key>>,
    secrets: Secrets,
}

/// The result of one search query, from which ranked tools can be read.
pub struct Found {
    searchable: Arc<Searchable>,
    pub(super) query: String,
    similarities: Option<Vec<f32>>,
    /// Why the installed search model could not be used for this query, if it could not.
    pub without_the_model: Option<Problem>,
}

impl Indexed {
    fn candidate<'a>(&'a self, tool: &'a Tool) -> Candidate<'a> {
        let Definition { name, description, .. } = &*self.definition;
        Candidate { server: name, server_description: description, tool }
    }

    fn identity(&self) -> (usize, usize) {
        (Arc::as_ptr(&self.tools).addr(), Arc::as_ptr(&self.definition).addr())
    }
}

impl Searchable {
    pub fn new(servers: Vec<Indexed>, secrets: Secrets) -> Self {
        let counts = servers.iter().map(|indexed| indexed.tools.all().len());
        let places = counts
            .enumerate()
            .flat_map(|(server, count)| (0..count).map(move |tool| (server, tool)))
            .collect();
        let documents = servers
            .iter()
            .flat_map(|indexed| indexed.tools.all().iter().map(|tool| indexed.candidate(tool)));
        let mut copies = HashMap::<_, Vec<_>>::new();
        for (number, document) in documents.clone().enumerate() {
            copies.entry(document.tool.fingerprint).or_default().push(number);
        }
        Self {
            index: Index::new(documents),
            servers,
            places,
            copies,
            keys: OnceLock::new(),
            secrets,
        }
    }

    pub fn covers(&self, servers: &[Indexed]) -> bool {
        self.servers.iter().map(Indexed::identity).eq(servers.iter().map(Indexed::identity))
    }

    pub async fn search(self: Arc<Self>, query: &str, embedder: &Embedder) -> Found {
        let query = text::first_chars(query.trim(), LONGEST_QUERY).to_owned();
        let compared = if query.is_empty() || self.places.is_empty() {
            Ok(None)
        } else {
            embedder.compare(&query, self.clone()).await
        };
        let without_the_model = compared.as_ref().err().cloned();
        Found { searchable: self, query, similarities: compared.ok().flatten(), without_the_model }
    }

    fn document(&self, number: usize) -> (&Indexed, &Tool) {
        let (server, tool) = self.places[number];
        (&self.servers[server], &self.servers[server].tools.all()[tool])
    }
}

impl Corpus for Searchable {
    fn keys(&self) -> &[Key] {
        self.keys.get_or_init(|| (0..self.places.len()).map(|it| Key::of(&self.text(it))).collect())
    }

    fn text(&self, place: usize) -> String {
        let (indexed, tool) = self.document(place);
        // The text is redacted as it is in the catalog's cache, so that a tool has the same key
        // whether it was loaded from the cache or listed by a running server.
        indexed.candidate(tool).as_sentence(|text| self.secrets.redact(text).into_owned())
    }
}

impl Found {
    /// Whether no search model is installed, and the query's words alone have found nothing good.
    pub fn would_gain_from_a_search_model(&self) -> bool {
        let Self { searchable, query, similarities, without_the_model } = self;
        let was_compared = !query.is_empty() && !searchable.places.is_empty();
        let lacks_a_model = was_compared && similarities.is_none() && without_the_model.is_none();
        lacks_a_model && searchable.index.matches_poorly(query)
    }

    /// Returns the matching tools with their servers, best first.
    pub fn tools(&self) -> impl Iterator<Item = (&Server, &Tool)> {
        let ranked = self.searchable.index.search(&self.query, self.similarities.as_deref());
        let documents = ranked.map(|number| self.searchable.document(number));
        documents.map(|(indexed, tool)| (&*indexed.server, tool))
    }

    /// Returns every server's copy of `tool`, including `tool` itself.
    pub(super) fn copies_of(
        &self,
        tool: &Tool,
    ) -> impl Iterator<Item = (&Server, &Tool)> + use<'_> {
        let numbers = self.searchable.copies.get(&tool.fingerprint).into_iter().flatten();
        let documents = numbers.map(|number| self.searchable.document(*number));
        documents.map(|(indexed, tool)| (&*indexed.server, tool))
    }
}
