//! Exposes delivered files as MCP resources: a link in the reply, and the answer to reading it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rmcp::model::{ContentBlock, ErrorData, Resource, ResourceContents};

use crate::base::limits::SERVED_FILE_BYTES;
use crate::base::request::outcome::DeliveredFile;
use crate::base::settings::Settings;
use crate::base::sync::blocking;
use crate::base::text;
use crate::files::outputs::{Name, Outputs, Version};

pub fn link(file: &DeliveredFile) -> Option<ContentBlock> {
    let uri = file.url.clone().or_else(|| Some(Url::from_file_path(&file.path).ok()?.into()))?;
    let resource = Resource::new(uri, &file.name);
    Some(ContentBlock::resource_link(resource.with_mime_type(&file.mime_type).with_size(file.size)))
}

/// Returns the name and the contents of the delivered file that `uri` names.
pub async fn read(uri: &str, settings: &Settings) -> Result<(String, ResourceContents), ErrorData> {
    let unknown = || {
        let uri = text::shorten(uri, 300);
        let message = format!("{uri} is neither the manual nor a delivered file that still exists");
        ErrorData::resource_not_found(message, Some(serde_json::json!({"uri": uri})))
    };
    let outputs = Outputs::of(settings);
    let on_disk = name_in(&outputs, uri).map(|name| (name, Version::default()));
    let (name, version) =
        on_disk.or_else(|| file_of_download(uri, settings)).ok_or_else(unknown)?;
    let (file_name, mime_type, uri) = (name.to_string(), name.mime_type(), uri.to_owned());
    let reading =
        blocking(move || Ok(outputs.read(&name, &version)?.map(|bytes| contents(bytes, uri))));
    match reading.await.flatten() {
        Ok(found) => Ok((file_name, found.ok_or_else(unknown)?.with_mime_type(mime_type))),
        Err(problem) => Err(ErrorData::invalid_request(problem.to_string(), None)),
    }
}

/// Returns the name of the delivered file that a `file:` URI points to. Only the file name is taken
/// from `uri`, and only if the rest of the path is the outputs folder.
fn name_in(outputs: &Outputs, uri: &str) -> Option<Name> {
    let path_of =
        |uri: &str| Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok();
    let asked = path_of(uri)?;
    let name = Name::existing(asked.file_name()?.to_str()?)?;
    let own = Url::from_file_path(outputs.path_of(&name)).ok()?;
    (path_of(own.as_str())? == asked).then_some(name)
}

fn file_of_download(uri: &str, settings: &Settings) -> Option<(Name, Version)> {
    let rest =
        uri.strip_prefix(&settings.principal.console_page(&Version::default().address(""))?)?;
    let (encoded, query) = rest.split_once('?').unwrap_or((rest, ""));
    Name::existing(&percent_decode_str(encoded).decode_utf8().ok()?)
        .zip(serde_urlencoded::from_str(query).ok())
}

/// Returns a file's content as text, or as base64 if it is binary or if JSON escapes would make it
/// longer than the largest base64 message.
fn contents(bytes: Vec<u8>, uri: String) -> ResourceContents {
    let is_binary = |byte: &u8| *byte < b' ' && !b"\n\r\t".contains(byte);
    let escapes = bytes.iter().filter(|byte| b"\n\r\t\"\\".contains(byte)).count();
    let is_short = bytes.len() + escapes <= SERVED_FILE_BYTES / 3 * 4;
    match str::from_utf8(&bytes) {
        Ok(text) if is_short && !bytes.iter().any(is_binary) => ResourceContents::text(text, uri),
        _ => ResourceContents::blob(BASE64_STANDARD.encode(bytes), uri),
    }
}
