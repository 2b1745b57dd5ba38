//! Ranks tools for a query with BM25 over weighted fields.

use std::collections::HashMap;

use rust_stemmers::{Algorithm, Stemmer};

use super::terms::words;
use super::{Tool, schema};
use crate::base::text;

const TOOL_NAME: f32 = 5.0;
const SERVER_NAME: f32 = 2.0;
const DESCRIPTION: f32 = 1.0;
const PARAMETER_DESCRIPTION: f32 = 0.3;
const PARAMETER_NAME: f32 = 0.2;
const SATURATION: f32 = 2.0;
const LENGTH_NORMALISATION: f32 = 0.4;
/// A guess at a misspelt word counts for less than a word that matched.
const CORRECTED: f32 = 0.6;
const LONGEST_FIELD: usize = 4000;
const LONGEST_QUERY: usize = 500;

pub struct Candidate<'a> {
    pub server: &'a str,
    pub server_description: &'a str,
    pub tool: &'a Tool,
}

type Term = u32;

#[derive(Default)]
pub struct Index {
    terms_by_stem: HashMap<String, Term>,
    /// Words as they were written, with the letters that each has, for finding near misses.
    spellings: Vec<(u32, String, Term)>,
    /// For each term, the documents that have it and what it adds to their score.
    postings: Vec<Vec<(u32, f32)>>,
    documents: usize,
}

impl Index {
    pub fn new<'a>(documents: impl Iterator<Item = Candidate<'a>>) -> Self {
        let (mut index, stemmer) = (Self::default(), Stemmer::create(Algorithm::English));
        let mut terms_by_word: HashMap<String, Term> = HashMap::new();
        let mut lengths = Vec::new();
        for (number, document) in documents.enumerate() {
            let mut frequencies: HashMap<Term, f32> = HashMap::new();
            document.for_each_field(|text, weight| {
                for word in words(text::first_chars(text, LONGEST_FIELD)) {
                    let term = *terms_by_word
                        .entry(word)
                        .or_insert_with_key(|word| index.add_term(&stemmer.stem(word)));
                    *frequencies.entry(term).or_default() += weight;
                }
            });
            lengths.push(frequencies.values().sum());
            for (term, frequency) in frequencies {
                index.postings[term as usize].push((number as u32, frequency));
            }
        }
        index.spellings = terms_by_word
            .into_iter()
            .filter(|(word, _)| word.is_ascii())
            .map(|(word, term)| (letters(&word), word, term))
            .collect();
        index.weigh(&lengths);
        index
    }

    fn add_term(&mut self, stem: &str) -> Term {
        *self.terms_by_stem.entry(stem.to_owned()).or_insert_with(|| {
            self.postings.push(Vec::new());
            self.postings.len() as Term - 1
        })
    }

    /// Turns each posting's frequency into its share of a score.
    fn weigh(&mut self, lengths: &[f32]) {
        self.documents = lengths.len();
        let count = lengths.len() as f32;
        let average_length = lengths.iter().sum::<f32>() / count;
        for postings in &mut self.postings {
            let matching = postings.len() as f32;
            let rarity = (1.0 + (count - matching + 0.5) / (matching + 0.5)).ln();
            for (document, frequency) in postings {
                let length = 1.0 - LENGTH_NORMALISATION
                    + LENGTH_NORMALISATION * lengths[*document as usize] / average_length;
                *frequency =
                    rarity * *frequency * (SATURATION + 1.0) / (*frequency + SATURATION * length);
            }
        }
    }

    /// The numbers of the matching documents, best first. They are sorted only as far as read.
    pub fn search(&self, query: &str) -> impl Iterator<Item = usize> + use<> {
        let stemmer = Stemmer::create(Algorithm::English);
        let mut terms = std::collections::BTreeMap::new();
        for word in words(text::first_chars(query, LONGEST_QUERY)) {
            if let Some(term) = self.terms_by_stem.get(&*stemmer.stem(&word)) {
                terms.insert(*term, 1.0);
            } else if let Some(term) = self.nearest(&word) {
                terms.entry(term).or_insert(CORRECTED);
            }
        }
        let mut scores = vec![0.0_f32; self.documents];
        for (term, weight) in terms {
            for (document, share) in &self.postings[term as usize] {
                scores[*document as usize] += weight * share;
            }
        }
        // Positive floats order as their bits do.
        let matches = scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0);
        let mut ranked: std::collections::BinaryHeap<_> = matches
            .map(|(document, score)| (score.to_bits(), std::cmp::Reverse(document)))
            .collect();
        std::iter::from_fn(move || ranked.pop().map(|(_, document)| document.0))
    }

    /// The commonest of the closest words, within one slip, or two for a long word.
    fn nearest(&self, word: &str) -> Option<Term> {
        let slips = match word.len() {
            0..4 => return None,
            4..9 => 1,
            _ => 2,
        };
        let its_letters = letters(word);
        let candidates = self.spellings.iter().filter(|(letters, spelling, _)| {
            (letters ^ its_letters).count_ones() as usize <= 2 * slips
                && spelling.len().abs_diff(word.len()) <= slips
        });
        let distances =
            candidates.map(|(_, spelling, term)| (strsim::osa_distance(word, spelling), *term));
        let closest = distances.filter(|(distance, _)| *distance <= slips);
        closest
            .min_by_key(|(distance, term)| {
                (*distance, std::cmp::Reverse(self.postings[*term as usize].len()), *term)
            })
            .map(|(_, term)| term)
    }
}

fn letters(word: &str) -> u32 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte % 32))
}

impl Candidate<'_> {
    fn for_each_field(&self, mut add: impl FnMut(&str, f32)) {
        let definition = self.tool.parsed();
        add(&self.tool.name, TOOL_NAME);
        add(self.server, SERVER_NAME);
        add(self.server_description, DESCRIPTION);
        for key in ["title", "description"] {
            add(definition[key].as_str().unwrap_or_default(), DESCRIPTION);
        }
        for field in schema::fields(&definition["inputSchema"]) {
            add(field.name, PARAMETER_NAME);
            add(field.schema["description"].as_str().unwrap_or_default(), PARAMETER_DESCRIPTION);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;
    use crate::catalog::ToolSet;

    #[test]
    fn names_outrank_descriptions_and_typos_and_chinese_are_found() {
        let tools = [
            ("list_repos", "Lists repositories, with their open issues"),
            ("createIssue", "Opens a ticket"),
            ("tq", "查询城市的天气预报"),
        ];
        let definitions = tools.map(|(name, description)| {
            to_raw_value(&json!({"name": name, "description": description})).unwrap()
        });
        let tools = ToolSet::new(definitions.into(), |_| true);
        let index = Index::new(tools.all().iter().map(|tool| Candidate {
            server: "hub",
            server_description: "",
            tool,
        }));
        let found = |query| index.search(query).collect::<Vec<_>>();
        assert_eq!(found("issues"), [1, 0]);
        assert_eq!(found("repositroies"), [0]);
        assert_eq!(found("北京天气"), [2]);
        assert_eq!(found("the zebra"), [0; 0]);
    }
}
