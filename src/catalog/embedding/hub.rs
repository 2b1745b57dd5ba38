//! Downloads model files from Hugging Face, obeying the environment variables of its own client.

use std::path::Path;
use std::time::Duration;

use reqwest::header::ACCEPT_ENCODING;
use reqwest::{Client, StatusCode, Url, redirect};
use tokio::io::AsyncWriteExt;

use crate::base::problem::{During, Problem, Result};
use crate::base::request::Step;
use crate::base::settings::Environment;
use crate::base::text;
use crate::upstream::client_builder;

const LARGEST_FILE: u64 = 1 << 30;
const USUAL_TIMEOUT_SECONDS: u64 = 30;
const WITHOUT_THE_NETWORK: &str = "or name a folder that holds the model";

pub struct Repository {
    client: Client,
    /// The base URL of the files in the model's repository, ending in a slash.
    files: Url,
    token: Option<String>,
}

/// Whether `text` has the form `owner/name`.
pub fn is_repository_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

impl Repository {
    pub fn new(name: &str, environment: &Environment) -> Result<Self> {
        let offline = environment.get("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        if ["1", "on", "true", "yes"].contains(&offline.as_str()) {
            let problem = Problem::new("HF_HUB_OFFLINE forbids downloads");
            return Err(problem.hint(format!("unset it, {WITHOUT_THE_NETWORK}")));
        }
        let endpoint = environment.get("HF_ENDPOINT").unwrap_or("https://huggingface.co");
        let files = Url::parse(&format!("{}/{name}/resolve/main/", endpoint.trim_end_matches('/')))
            .during("HF_ENDPOINT is not a URL")?;
        let seconds = environment.get("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse().ok());
        // Large files redirect to other hosts. Following is safe, since reqwest does not pass the
        // token on to them.
        let client = client_builder(environment)
            .redirect(redirect::Policy::default())
            .https_only(files.scheme() == "https")
            .read_timeout(Duration::from_secs(seconds.unwrap_or(USUAL_TIMEOUT_SECONDS)))
            .build()
            .during("cannot set up HTTPS")?;
        let token = environment.get("HF_TOKEN").map(|token| token.trim().to_owned());
        Ok(Self { client, files, token })
    }

    /// Downloads one file to `to`. Returns `false` if the repository has no such file.
    pub async fn download(&self, file: &str, to: &Path, show: &impl Fn(&Step)) -> Result<bool> {
        let failed = |error: reqwest::Error| {
            let problem = Problem::from_error(&error.without_url());
            let host = self.files.host_str().unwrap_or_default();
            let problem = problem.during(format!("cannot download {file} from {host}"));
            problem.hint(format!("check the network and try again, {WITHOUT_THE_NETWORK}"))
        };
        // Ask for no compression: a compressed download has no length, which the progress bar
        // needs.
        let mut request =
            self.client.get(format!("{}{file}", self.files)).header(ACCEPT_ENCODING, "identity");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(failed)?;
        let mut response = match response.status() {
            StatusCode::NOT_FOUND => return Ok(false),
            // Hugging Face also answers with these statuses for a repository that does not exist.
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                let problem = Problem::new(format!("the hub answered {status}"));
                return Err(problem.hint("check the name; a private model needs HF_TOKEN"));
            }
            _ => response.error_for_status().map_err(failed)?,
        };
        let (mut done, total) = (0, response.content_length().unwrap_or(0));
        let writing = format!("cannot write {}", to.display());
        let mut output = tokio::fs::File::create(to).await.during(&writing)?;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            done += chunk.len() as u64;
            if done.max(total) > LARGEST_FILE {
                let cause = format!("{file} is larger than {}", text::byte_size(LARGEST_FILE));
                return Err(Problem::new(cause).hint("choose a smaller model"));
            }
            output.write_all(&chunk).await.during(&writing)?;
            let message = format!("Downloading {file}");
            show(&Step { message, bytes: Some((done, total)), is_slow: total > 1 << 20 });
        }
        output.flush().await.during(&writing)?;
        Ok(true)
    }
}
