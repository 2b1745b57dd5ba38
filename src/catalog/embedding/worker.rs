//! The embedding process. One thread answers the bridge, and another computes the missing vectors.
//! The process ends when its stdin closes.

use std::io::{self, Read, Write};
use std::sync::{OnceLock, mpsc};

use indexmap::IndexMap;
use ndarray::ArrayView1;
use serde::de::DeserializeOwned;

use super::bert::to_bytes;
use super::installation::{Installation, damaged};
use super::model::Model;
use super::protocol::{self, Lengths, Reply, Request, Setup};
use super::vectors::{Key, MOST_VECTORS, VectorFile, Vectors};
use crate::base::problem::{During, Result};
use crate::base::sync::Lock;

pub const ROLE: &str = "__embedder";
/// How many vectors are computed between writes to the cache. An exit loses at most this many.
const BATCH: usize = 8;

struct Worker {
    setup: Setup,
    model: OnceLock<Result<Model>>,
    state: Lock<State>,
}

struct State {
    vectors: Vectors,
    /// The texts that have no vector yet. The newest are embedded first, so that a small catalog
    /// does not wait behind a large one.
    pending: IndexMap<Key, String>,
}

pub fn main() -> Result<()> {
    let path = |place| std::env::args_os().nth(place).unwrap_or_default().into();
    let (manifest, _) = receive().during("cannot read the manifest")?;
    let installation = Installation { folder: path(2), vectors_dir: path(3) };
    let setup = Setup { installation, manifest };
    let mut file = VectorFile::new(&setup.installation.vectors_dir, &setup.manifest.digest);
    let mut state = State { vectors: Vectors::new(MOST_VECTORS), pending: IndexMap::new() };
    state.vectors.extend(file.read_on());
    let worker: &Worker =
        Box::leak(Box::new(Worker { setup, model: OnceLock::new(), state: Lock::new(state) }));
    let (wake, woken) = mpsc::sync_channel(1);
    let background = std::thread::Builder::new()
        .spawn(move || worker.keep_embedding(file, &woken))
        .during("cannot start a thread")?;
    while let Ok((request, body)) = receive() {
        // The background thread ends early only if the model is unusable, which the reply reports,
        // or if it panicked, in which case the process exits.
        if background.is_finished() && worker.model().is_ok() {
            break;
        }
        let (reply, body) = worker.answer(request, &body);
        let mut stdout = io::stdout().lock();
        let sent = stdout.write_all(&protocol::frame(&reply, &body)).and_then(|()| stdout.flush());
        if sent.is_err() {
            break;
        }
        let _ = wake.try_send(());
    }
    Ok(())
}

fn receive<Head: DeserializeOwned>() -> io::Result<(Head, Vec<u8>)> {
    let (mut stdin, mut lengths) = (io::stdin().lock(), Lengths::default());
    stdin.read_exact(&mut lengths)?;
    let (mut head, mut body) = protocol::buffers(lengths);
    stdin.read_exact(&mut head)?;
    stdin.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&head)?, body))
}

impl Worker {
    fn model(&self) -> &Result<Model> {
        let Setup { installation, manifest } = &self.setup;
        self.model.get_or_init(|| {
            installation.verify(manifest)?;
            Model::load(&installation.folder).map_err(damaged)
        })
    }

    fn answer(&self, request: Request, body: &[u8]) -> (Reply, Vec<u8>) {
        if let Some(Err(problem)) = self.model.get() {
            return (Reply::Unusable(problem.clone()), Vec::new());
        }
        match request {
            Request::Compare { query } => {
                let keys = body.as_chunks().0.iter().map(|key| Key(*key));
                return self.compare(&query, &Vec::from_iter(keys));
            }
            Request::Embed { texts } => {
                let pending = &mut self.state.lock().pending;
                let room = MOST_VECTORS.saturating_sub(pending.len());
                pending.extend(texts.into_iter().take(room).map(|text| (Key::of(&text), text)));
            }
            Request::Status => {}
        }
        (Reply::Status { is_busy: !self.state.lock().pending.is_empty() }, Vec::new())
    }

    fn compare(&self, query: &str, keys: &[Key]) -> (Reply, Vec<u8>) {
        let State { vectors, pending } = &mut *self.state.lock();
        let mut missing =
            Vec::from_iter((0..keys.len()).filter(|place| vectors.get(&keys[*place]).is_none()));
        if !missing.is_empty() {
            let count = missing.len();
            missing.retain(|place| !pending.contains_key(&keys[*place]));
            return (Reply::NotReady { pending: count, unknown: missing }, Vec::new());
        }
        let query = match self.model() {
            Ok(model) => model.embed(query),
            Err(problem) => return (Reply::Unusable(problem.clone()), Vec::new()),
        };
        let similarity = |key| {
            let vector = vectors.get(key).filter(|vector| vector.len() == query.len());
            vector.map_or(0.0, |vector| ArrayView1::from(vector).dot(&ArrayView1::from(&query)))
        };
        (Reply::Similarities, to_bytes(&Vec::from_iter(keys.iter().map(similarity))))
    }

    fn keep_embedding(&self, mut file: VectorFile, woken: &mpsc::Receiver<()>) {
        let Ok(model) = self.model() else { return };
        // Queries are answered on another thread, and so keep their speed.
        crate::os::process::lower_priority();
        while woken.recv().is_ok() {
            while !self.state.lock().pending.is_empty() {
                self.embed_a_batch(model, &mut file);
            }
        }
    }

    /// Embeds some pending texts under the cache file's lock, so that no bridge repeats another's
    /// work. If the cache cannot be written, the next process only has to compute them again.
    fn embed_a_batch(&self, model: &Model, file: &mut VectorFile) {
        // Stop if the model was removed or replaced, since writing would recreate its cache file.
        let Setup { installation, manifest } = &self.setup;
        if installation.manifest().ok().flatten().as_ref() != Some(manifest) {
            return self.state.lock().pending.clear();
        }
        let turn = file.lock();
        let from_others = file.read_on();
        let batch = {
            let State { vectors, pending } = &mut *self.state.lock();
            from_others.iter().for_each(|(key, _)| drop(pending.swap_remove(key)));
            vectors.extend(from_others);
            Vec::from_iter(pending.iter().rev().take(BATCH).map(|(key, text)| (*key, text.clone())))
        };
        let made = Vec::from_iter(batch.iter().map(|(key, text)| (*key, model.embed(text))));
        if turn.is_ok() {
            let _ = file.append(&made);
        }
        let kept = {
            let State { vectors, pending } = &mut *self.state.lock();
            made.iter().for_each(|(key, _)| drop(pending.swap_remove(key)));
            vectors.extend(made);
            vectors.trim(file.records)
        };
        if let Some(kept) = kept.filter(|_| turn.is_ok()) {
            let _ = file.replace(&kept);
        }
    }
}
