//! Reads an entry's OAuth client settings, in the spelling of any MCP client.

use serde_json::Value;

use super::definition::OAuthClient;
use super::dialect::Dialect;
use super::variables::{Place, VariableScope};

/// Reads an entry's OAuth client settings, or returns `None` if the entry switches OAuth off.
pub fn read(entry: &Value, scope: &VariableScope<'_>) -> Result<Option<OAuthClient>, String> {
    let (oauth, cursor) = (&entry["oauth"], &entry["auth"]);
    if *oauth == false {
        return Ok(None);
    }
    let codex = |key: &str| match scope.dialect {
        Dialect::Codex => &scope.document[key],
        _ => &Value::Null,
    };
    let first = |spellings: &[&Value]| {
        let text = spellings.iter().find_map(|value| text(value))?;
        Some(scope.expand(&text, Place::Other)).filter(|text| !text.is_empty())
    };
    let port =
        first(&[&oauth["callbackPort"], &oauth["callback_port"], codex("mcp_oauth_callback_port")]);
    Ok(Some(OAuthClient {
        id: first(&[&oauth["clientId"], &oauth["client_id"], &cursor["CLIENT_ID"]]),
        secret: first(&[&oauth["clientSecret"], &oauth["client_secret"], &cursor["CLIENT_SECRET"]]),
        scope: first(&[&oauth["scope"], &oauth["scopes"], &cursor["scopes"], &entry["scopes"]]),
        callback_port: port
            .map_or(Ok(0), |port| port.parse())
            .map_err(|_| "its OAuth callback port must be a whole number up to 65535")?,
        redirect_uri: first(&[
            &oauth["redirectUri"],
            &oauth["redirect_uri"],
            &oauth["callback_url"],
            codex("mcp_oauth_callback_url"),
        ]),
    }))
}

/// Reads a setting as text. A list is joined with spaces, which is how OAuth writes scopes.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(items) => Some(items.iter().filter_map(text).collect::<Vec<_>>().join(" ")),
        _ => None,
    }
}
