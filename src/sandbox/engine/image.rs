//! Pulls the sandbox's image when the engine does not have it.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::CreateImageOptions;
use futures::StreamExt;

use super::socket::Api;
use crate::base::problem::{Problem, Result};
use crate::base::request::Progress;
use crate::base::settings::Settings;

/// How long an image pull may go without a progress event. Podman sends none while a layer
/// downloads, so this must cover a whole layer.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

pub async fn ensure(api: &Api, settings: &Settings, progress: &Progress) -> Result<()> {
    let image = &settings.image;
    if api.docker.inspect_image(image).await.is_ok() {
        return Ok(());
    }
    if !settings.may_pull_the_image {
        return Err(Problem::new(format!("it answers, but has not downloaded {image} yet"))
            .hint("the first run does that; `mcp-bridge doctor --pull` does it now"));
    }
    tracing::info!("Pulling {image}");
    let pulled = pull(api, image, progress).await;
    // The pull is judged by whether the image now exists, since bollard can report a broken stream
    // for a pull that succeeded.
    let Err(error) = api.docker.inspect_image(image).await else { return Ok(()) };
    let problem = pulled.err().unwrap_or_else(|| super::problem(&error));
    let hint = format!(
        "check MCP_BRIDGE_IMAGE and the network; for a private image, run `{} pull {image}`",
        api.kind.name()
    );
    Err(problem.during(format_args!("cannot pull {image}")).hint(hint))
}

async fn pull(api: &Api, image: &str, progress: &Progress) -> Result<()> {
    // An untagged image gets `:latest`, since the engine's API would otherwise pull every tag.
    let is_tagged = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    let reference = if is_tagged { image.to_owned() } else { format!("{image}:latest") };
    let options = CreateImageOptions { from_image: Some(reference), ..Default::default() };
    let mut events = std::pin::pin!(api.docker.create_image(Some(options), None, None));
    let message = format!("Pulling {image}");
    progress.report_bytes(&message, 0, 0);
    let mut layers = HashMap::new();
    let stalled = |_| Problem::new("the download stalled");
    while let Some(event) =
        tokio::time::timeout(LONGEST_SILENCE, events.next()).await.map_err(stalled)?
    {
        let event = event.map_err(|error| super::problem(&error))?;
        if let (Some("Downloading"), Some(detail)) =
            (event.status.as_deref(), event.progress_detail)
        {
            let bytes = |count: Option<i64>| count.unwrap_or(0).max(0) as u64;
            layers.insert(event.id, (bytes(detail.current), bytes(detail.total)));
            let (done, total) =
                layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            progress.report_bytes(&message, done, total);
        }
    }
    Ok(())
}
