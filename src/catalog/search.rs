//! Ranks tools for a query with BM25 over weighted fields, blended with the search model's scores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use rust_stemmers::{Algorithm, Stemmer};
use serde_json::Value;

use super::details::Details;
use super::terms::{spelled_out, words};
use super::verbs;
use crate::base::text;
use crate::upstream::tools::{Tool, schema};

const TOOL_NAME: f32 = 5.0;
const SERVER_NAME: f32 = 2.0;
const DESCRIPTION: f32 = 1.0;
const PARAMETER_DESCRIPTION: f32 = 0.3;
const PARAMETER_NAME: f32 = 0.2;
const SATURATION: f32 = 2.0;
const LENGTH_NORMALISATION: f32 = 0.4;
/// The weight of a spelling correction, which counts for less than a word that matched exactly.
const CORRECTED: f32 = 0.6;
const ALIKE_VERB: f32 = 0.5;
/// The keyword score's share of a blended score. The best keyword match gets the whole share.
const WORDS_SHARE: f32 = 0.2;
/// A tool with less similarity than this is a hit only if its keywords match, because the search
/// model finds every text somewhat similar to every other.
const LEAST_SIMILARITY: f32 = 0.2;
const LONGEST_SENTENCE: usize = 600;
const LONGEST_FIELD: usize = 4000;
pub const LONGEST_QUERY: usize = 500;

pub struct Candidate<'a> {
    pub server: &'a str,
    pub server_description: &'a str,
    pub tool: &'a Tool,
}

type Term = u32;

#[derive(Default)]
pub struct Index {
    terms_by_stem: HashMap<String, Term>,
    /// The indexed words before stemming, each with a bit set of its letters, for correcting typos.
    spellings: Vec<(u32, String, Term)>,
    /// For each term, the documents that have it and what it adds to their score.
    postings: Vec<Vec<(u32, f32)>>,
    /// For each document, the fingerprints of its tool's name and alias.
    names: Vec<[u64; 2]>,
}

impl Index {
    pub fn new<'a>(documents: impl Iterator<Item = Candidate<'a>> + Clone) -> Self {
        let mut details = Details::default();
        documents.clone().for_each(|document| details.learn(document.server, document.tool));
        let (mut index, stemmer) = (Self::default(), Stemmer::create(Algorithm::English));
        let mut terms_by_word: HashMap<String, Term> = HashMap::new();
        let mut lengths = Vec::new();
        for (number, document) in documents.enumerate() {
            let mut frequencies: HashMap<Term, f32> = HashMap::new();
            let mut terms = |text: &str| {
                let words = words(text::first_chars(text, LONGEST_FIELD)).into_iter();
                Vec::from_iter(words.map(|word| {
                    *terms_by_word
                        .entry(word)
                        .or_insert_with_key(|word| index.add_term(&stemmer.stem(word)))
                }))
            };
            let (Candidate { server, tool, .. }, definition) = (&document, document.tool.parsed());
            document.for_each_field(&definition, |text, weight| {
                for term in terms(text) {
                    *frequencies.entry(term).or_default() += weight;
                }
            });
            lengths.push(frequencies.values().sum());
            // Terms from nested fields neither add up nor count towards a tool's length, so that a
            // tool with a large input schema is no easier and no harder to find by its name.
            details.for_each(server, tool, &definition["inputSchema"], |text, weight| {
                for term in terms(text) {
                    let frequency = frequencies.entry(term).or_default();
                    *frequency = frequency.max(weight);
                }
            });
            index.names.push([&tool.name, &tool.alias].map(|it| fingerprint(it)));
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

    /// Turns the term frequency in each posting into its BM25 contribution to the score.
    fn weigh(&mut self, lengths: &[f32]) {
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

    /// Returns the numbers of the matching documents, best first, sorting only as many as are read.
    /// `similarities` has the search model's score for each document, if there is a model.
    pub fn search(
        &self,
        query: &str,
        similarities: Option<&[f32]>,
    ) -> impl Iterator<Item = usize> + use<> {
        let query = text::first_chars(query, LONGEST_QUERY);
        let mut scores = self.score_words(query);
        if let Some(similarities) = similarities {
            blend(&mut scores, similarities);
        }
        let name = fingerprint(query);
        let scores = scores
            .into_iter()
            .zip(&self.names)
            .map(|(score, names)| (names.contains(&name), score));
        // The bits of positive floats sort in the same order as the floats, so the heap can use
        // them.
        let matches = scores.enumerate().filter(|(_, (is_named, score))| *is_named || *score > 0.0);
        let mut ranked: std::collections::BinaryHeap<_> = matches
            .map(|(document, (is_named, score))| {
                (is_named, score.to_bits(), std::cmp::Reverse(document))
            })
            .collect();
        std::iter::from_fn(move || ranked.pop().map(|(.., document)| document.0))
    }

    /// Whether no document has more than half of the query's words, so that the hits by words are
    /// probably not what was meant.
    pub fn matches_poorly(&self, query: &str) -> bool {
        let (mut counts, mut words) = (vec![0; self.names.len()], 0);
        for readings in self.readings(text::first_chars(query, LONGEST_QUERY)) {
            let postings = readings.iter().flat_map(|(term, _)| &self.postings[*term as usize]);
            let documents = HashSet::<_>::from_iter(postings.map(|(document, _)| *document));
            documents.into_iter().for_each(|document| counts[document as usize] += 1);
            words += 1;
        }
        counts.into_iter().all(|count| 2 * count <= words)
    }

    fn score_words(&self, query: &str) -> Vec<f32> {
        let mut scores = vec![0.0_f32; self.names.len()];
        let mut best = scores.clone();
        for readings in self.readings(query) {
            // Each query word counts once for a document, by whichever of its terms scores highest.
            let postings = || {
                readings.iter().flat_map(|(term, weight)| {
                    let postings = self.postings[*term as usize].iter();
                    postings.map(move |(document, share)| (*document as usize, weight * share))
                })
            };
            postings().for_each(|(document, share)| best[document] = best[document].max(share));
            postings()
                .for_each(|(document, _)| scores[document] += std::mem::take(&mut best[document]));
        }
        scores
    }

    /// Returns, for each word of the query, the weighted terms that it may stand for: itself,
    /// synonymous verbs, or a spelling correction.
    fn readings(&self, query: &str) -> impl Iterator<Item = Vec<(Term, f32)>> {
        let stemmer = Stemmer::create(Algorithm::English);
        let words = words(query).into_iter().map(|word| (stemmer.stem(&word).into_owned(), word));
        BTreeMap::from_iter(words).into_iter().map(move |(stem, word)| {
            let known = |stem: &String, weight| Some((*self.terms_by_stem.get(stem)?, weight));
            let alike = verbs::alike(&stem, |verb| stemmer.stem(verb).into_owned());
            let alike = alike.iter().filter_map(|stem| known(stem, ALIKE_VERB));
            let mut readings = Vec::from_iter(alike.chain(known(&stem, 1.0)));
            if readings.is_empty() {
                readings.extend(self.nearest(&word).map(|term| (term, CORRECTED)));
            }
            readings
        })
    }

    /// Corrects a typo: returns the commonest of the closest indexed words, within one edit, or two
    /// for a long word.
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

/// Whether `query` has one of the words of `name`.
pub fn mentions(query: &str, name: &str) -> bool {
    let asked = words(text::first_chars(query, LONGEST_QUERY));
    words(name).iter().any(|word| asked.contains(word))
}

fn fingerprint(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.trim().to_lowercase().hash(&mut hasher);
    hasher.finish()
}

fn blend(scores: &mut [f32], similarities: &[f32]) {
    let best = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    for (score, similarity) in scores.iter_mut().zip(similarities) {
        if *score > 0.0 || *similarity >= LEAST_SIMILARITY {
            *score = WORDS_SHARE * *score / best + (1.0 - WORDS_SHARE) * similarity.max(0.0);
        }
    }
}

fn letters(word: &str) -> u32 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte % 32))
}

impl Candidate<'_> {
    /// Returns the text that the search model embeds for this tool. `clean` is applied to each part
    /// before the part is split or cut.
    pub fn as_sentence(&self, clean: impl Fn(&str) -> String) -> String {
        let definition = self.tool.parsed();
        let description = clean(definition["description"].as_str().unwrap_or_default());
        let description = Vec::from_iter(description.split_whitespace()).join(" ");
        let [name, server] = [&self.tool.name, self.server].map(|it| spelled_out(&clean(it)));
        let sentence = format!("{name}. {description} ({server})");
        text::first_chars(&sentence, LONGEST_SENTENCE).to_owned()
    }

    fn for_each_field(&self, definition: &Value, mut add: impl FnMut(&str, f32)) {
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
    use crate::upstream::tools::ToolSet;

    fn index(tools: &[(&str, &str)]) -> Index {
        let definitions = tools.iter().map(|(name, description)| {
            to_raw_value(&json!({"name": name, "description": description})).unwrap()
        });
        let tools = ToolSet::new(definitions.collect(), |_| true);
        Index::new(tools.all().iter().map(|tool| Candidate {
            server: "hub",
            server_description: "",
            tool,
        }))
    }

    #[test]
    fn names_outrank_descriptions_and_typos_and_chinese_are_found() {
        let index = index(&[
            ("list_repos", "Lists repositories, with their open issues"),
            ("createIssue", "Opens a ticket"),
            ("tq", "查询城市的天气预报"),
        ]);
        let found = |query| index.search(query, None).collect::<Vec<_>>();
        assert_eq!(found("issues"), [1, 0]);
        assert_eq!(found("repositroies"), [0]);
        assert_eq!(found("北京天气"), [2]);
        assert_eq!(found("the zebra"), [0; 0]);
    }

    #[test]
    fn a_match_is_poor_unless_one_tool_has_most_of_the_words() {
        let index = index(&[("send_mail", "Sends a message"), ("list_files", "")]);
        for query in ["send_mail", "send a mesage", "send a message to everybody"] {
            assert!(!index.matches_poorly(query), "{query}");
        }
        for query in ["send files", "drop my boss a message", "zebra"] {
            assert!(index.matches_poorly(query), "{query}");
        }
    }

    #[test]
    fn a_verb_finds_its_like_but_itself_first() {
        let index = index(&[
            ("wave_file", ""),
            ("write_file", ""),
            ("delete_file", "Erases, drops and clears it"),
            ("remove_file", ""),
        ]);
        let found = |query| index.search(query, None).take(2).collect::<Vec<_>>();
        assert_eq!(found("saving a file"), [1, 0]);
        assert_eq!(found("remove a file"), [3, 2]);
        assert_eq!(found("delete a file"), [2, 3]);
    }

    #[test]
    fn meaning_reorders_and_adds_matches_but_an_exact_name_stays_first() {
        let index = index(&[
            ("get-Page", ""),
            ("get_page_text", "Gets a page, page by page"),
            ("browse", ""),
            ("about", ""),
        ]);
        let similarities = [-0.1, 0.3, 0.9, 0.1];
        let found = |query| index.search(query, Some(&similarities)).collect::<Vec<_>>();
        assert_eq!(found("get page"), [2, 1, 0]);
        assert_eq!(found(" GET-page"), [0, 2, 1]);
        assert_eq!(found("get_page"), [0, 2, 1]);
        assert_eq!(found("about"), [3, 2, 1]);
    }
}
