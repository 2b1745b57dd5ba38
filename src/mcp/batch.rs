//! Gathers the answers to a JSON-RPC batch, which must go back as one array.

use std::collections::HashSet;

use rmcp::model::RequestId;

#[derive(Default)]
pub struct Batches(Vec<Batch>);

struct Batch {
    unanswered: HashSet<RequestId>,
    answers: Vec<Vec<u8>>,
}

impl Batches {
    pub fn open(&mut self, requests: HashSet<RequestId>) {
        if !requests.is_empty() {
            self.0.push(Batch { unanswered: requests, answers: Vec::new() });
        }
    }

    /// Records the answer to a request, or `None` for a cancelled request. Returns what can be sent
    /// now: the answer itself if it is in no batch, or the whole batch once that is complete.
    pub fn settle(&mut self, id: &RequestId, answer: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let Some(position) = self.0.iter_mut().position(|batch| batch.unanswered.remove(id)) else {
            return answer;
        };
        self.0[position].answers.extend(answer);
        if !self.0[position].unanswered.is_empty() {
            return None;
        }
        let answers = self.0.swap_remove(position).answers;
        (!answers.is_empty()).then(|| [b"[", &answers.join(&b',')[..], b"]"].concat())
    }
}
