//! Validates the addresses in an `openapi` entry. Errors never quote one, since it may hold a
//! credential.

use std::path::Path;

use reqwest::Url;

use crate::base::problem::{Problem, Result};

/// Converts the `openapi` field to a URL. A relative path is resolved against `folder`.
pub fn location(text: &str, folder: &Path) -> Result<String> {
    let url = if text.contains("://") {
        Url::parse(text).ok().filter(|url| is_web(url) || url.to_file_path().is_ok())
    } else {
        Url::from_file_path(folder.join(text)).ok()
    };
    let problem = || Problem::new("its \"openapi\" is not a file, or an http:// or https:// URL");
    url.map(Into::into).ok_or_else(problem)
}

pub fn base_url(text: &str) -> Result<String> {
    let problem = || Problem::new("its \"baseUrl\" is not an http:// or https:// URL");
    Url::parse(text).ok().filter(is_web).map(Into::into).ok_or_else(problem)
}

/// Converts one of `credentialHosts` to an origin. A host without a scheme means HTTPS.
pub fn origin(host: &str) -> Result<String> {
    let scheme = if host.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{host}")).ok();
    let url = url.filter(|url| is_web(url) && url.path() == "/" && !host.contains('*'));
    url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| {
        Problem::new("one of its \"credentialHosts\" is not a host")
            .hint("write each as uploads.example.com, or as http://localhost:8000")
    })
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
