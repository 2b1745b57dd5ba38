//! The entry for a bridge that runs elsewhere, in each client's own shape.

use reqwest::Url;
use serde_json::{Value, json};

use crate::base::problem::{Problem, Result};
use crate::config::discovery::dialect::Dialect;

pub struct RemoteBridge {
    pub url: Url,
    /// The environment variable that holds the token, so that the token is never written to the
    /// client's file.
    pub token_variable: Option<String>,
}

impl RemoteBridge {
    pub(super) fn fields(&self, dialect: Dialect) -> Result<Value> {
        let url = self.url.as_str();
        let mut fields = match dialect {
            Dialect::ClaudeDesktop => {
                return Err(Problem::new("Claude Desktop's file holds only local servers")
                    .hint(format!("add {url} under Settings, Connectors; the bridge needs an OpenID provider for that")));
            }
            Dialect::ClaudeCode | Dialect::VsCode => json!({"type": "http", "url": url}),
            Dialect::OpenCode => json!({"type": "remote", "url": url}),
            Dialect::Gemini => json!({"httpUrl": url}),
            Dialect::Windsurf => json!({"serverUrl": url}),
            _ => json!({"url": url}),
        };
        let Some(variable) = &self.token_variable else { return Ok(fields) };
        let reference = match dialect {
            Dialect::Codex => {
                fields["bearer_token_env_var"] = json!(variable);
                return Ok(fields);
            }
            Dialect::Zed => {
                return Err(Problem::new("Zed reads no variables in its settings").hint(
                    "leave --token-env out, and then add an Authorization header to the entry",
                ));
            }
            Dialect::ClaudeCode | Dialect::Gemini => format!("${{{variable}}}"),
            Dialect::OpenCode => format!("{{env:{variable}}}"),
            _ => format!("${{env:{variable}}}"),
        };
        fields["headers"] = json!({"Authorization": format!("Bearer {reference}")});
        Ok(fields)
    }
}
