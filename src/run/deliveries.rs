//! Implements `deliver()`. A file arrives from the guest in pieces, so the host never opens a path
//! that the guest names.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;
use strum::VariantNames;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::scope::Scope;
use crate::audit::{AuditQueue, Record};
use crate::base::limits::{FILES_IN_A_RUN, MIB};
use crate::base::problem::{During, Problem, Result};
use crate::base::request::random_id;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{Lock, block_in_place, blocking};
use crate::base::text;
use crate::files::outputs::{Draft, Name, Outputs, Version};

/// The largest delivered file that can be read back for an upload, which as base64 fits one
/// message. The guest has the same limit.
const UPLOAD_BYTES: usize = 47 * MIB;

#[derive(Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryStep {
    Begin {
        name: String,
        size: u64,
    },
    Append {
        id: String,
        base64: String,
    },
    Finish {
        id: String,
    },
    Abandon {
        id: String,
    },
    /// Reads a delivered file back, for an upload. The digest proves that the code already had this
    /// content, so it learns nothing of another session's files or of the user's edits.
    Read {
        name: String,
        sha256: String,
    },
}

/// A file that is being delivered, and its slot in the run's limit on files.
type Open = (Draft, OwnedSemaphorePermit);

pub struct Deliveries<'a> {
    scope: &'a Scope<'a>,
    settings: &'a Settings,
    audit: &'a AuditQueue,
    places: Arc<Semaphore>,
    /// The deliveries in progress. Each step removes its entry and puts it back on success, so a
    /// step that fails or is cancelled ends the delivery.
    open: Lock<HashMap<String, Open>>,
}

impl<'a> Deliveries<'a> {
    pub fn new(scope: &'a Scope, settings: &'a Settings, audit: &'a AuditQueue) -> Self {
        let places = Arc::new(Semaphore::new(FILES_IN_A_RUN));
        Self { scope, settings, audit, places, open: Lock::default() }
    }

    pub async fn take_step(&self, step: DeliveryStep) -> Result<Value> {
        Ok(match step {
            DeliveryStep::Begin { name, size } => self.begin(&name, size).await?.into(),
            DeliveryStep::Append { id, base64 } => self.append(id, base64).await?.into(),
            DeliveryStep::Finish { id } => self.finish(&id).await?.into(),
            DeliveryStep::Abandon { id } => self.take(&id).is_ok().into(),
            DeliveryStep::Read { name, sha256 } => self.read(name, sha256).await?.into(),
        })
    }

    async fn begin(&self, name: &str, size: u64) -> Result<String> {
        let (name, outputs) =
            (Name::proposed(&Secrets::of(self.settings).redact(name))?, Outputs::of(self.settings));
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Problem::new(format!("over the limit of {FILES_IN_A_RUN} delivered files in one run"))
                .hint("put them in one zip file")
        })?;
        let (id, draft) = (random_id(), blocking(move || outputs.reserve(name, size)).await??);
        self.open.lock().insert(id.clone(), (draft, place));
        Ok(id)
    }

    async fn append(&self, id: String, base64: String) -> Result<()> {
        let (mut draft, place) = self.take(&id)?;
        let writing = blocking(move || {
            let bytes = BASE64_STANDARD.decode(base64).during("the piece is not base64")?;
            draft.append(&bytes).map(|()| draft)
        });
        let draft = writing.await??;
        self.open.lock().insert(id, (draft, place));
        Ok(())
    }

    async fn finish(&self, id: &str) -> Result<String> {
        let (draft, place) = self.take(id)?;
        let sealed = blocking(|| draft.seal()).await??;
        let mut file = block_in_place(|| sealed.publish())?;
        let address = Version::with_digest(file.digest.clone()).address(&file.name);
        file.url = self.settings.principal.console_page(&address);
        place.forget();
        let run = self.scope.origin.request_id.clone();
        self.audit.record_now(Record::FileDelivered { run, file: file.clone() });
        let run_progress = &self.scope.submission.run_progress;
        run_progress.files.lock().push(file.clone());
        run_progress.store_progress().await;
        Ok(file.path)
    }

    async fn read(&self, name: String, sha256: String) -> Result<String> {
        let outputs = Outputs::of(self.settings);
        let reading = blocking(move || {
            let (file, _) = outputs.open(&Name::existing(&name)?, &Version::default()).ok()??;
            let mut content = Vec::new();
            file.take(UPLOAD_BYTES as u64).read_to_end(&mut content).ok()?;
            (text::digest(&content, 64) == sha256).then(|| BASE64_STANDARD.encode(content))
        });
        reading.await?.ok_or_else(|| {
            Problem::new("the delivered file has been changed or deleted since; nothing was sent")
                .hint("pass the sandbox's own copy, as a Path or as bytes")
        })
    }

    fn take(&self, id: &str) -> Result<Open> {
        self.open.lock().remove(id).ok_or_else(|| {
            Problem::new("this delivery has ended").hint("deliver a file within one run")
        })
    }
}
